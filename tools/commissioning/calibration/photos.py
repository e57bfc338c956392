"""Read target views from image files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2

from edge.config.camera import CameraConfig
from edge.core.arrays import ImageArray
from edge.core.errors import InputError
from edge.core.parallel import map_ordered
from edge.sources.image_files import find_image_files, read_image, read_image_header

from .corners import TargetView, UnusableViewError, detect_target
from .quality import is_distinct_view

MAX_PHOTO_COUNT = 80


@dataclass
class TargetViewSet:
    size_px: tuple[int, int]
    views: list[TargetView] = field(default_factory=list)
    rejection_reasons: dict[str, str] = field(default_factory=dict)  # by file name


def read_target_views(
    handheld_paths: Sequence[Path],
    belt_paths: Sequence[Path],
    camera: CameraConfig,
    on_progress: Callable[[float], None],
) -> TargetViewSet:
    """Detect the target in each photo. A path is a file or a directory; a photo in both lists is on the belt."""
    photos = {
        path.resolve(): (path, is_on_belt)
        for paths, is_on_belt in ((handheld_paths, False), (belt_paths, True))
        for path in _list_photos(paths)
    }
    if len(photos) > MAX_PHOTO_COUNT:
        raise InputError(f"Found {len(photos)} photos. Give at most {MAX_PHOTO_COUNT}; 20 usable ones are sufficient.")
    view_set = TargetViewSet((camera.width_px or 0, camera.height_px or 0))
    size_origin = "the config's camera"
    lumas = map_ordered(_read_unrotated_luma, (path for path, _ in photos.values()), worker_count=1)
    for index, ((path, is_on_belt), luma) in enumerate(zip(photos.values(), lumas, strict=True)):
        on_progress(index / len(photos))
        height_px, width_px = luma.shape
        if not all(view_set.size_px):
            view_set.size_px = (width_px, height_px)
            size_origin = str(path)
        if (width_px, height_px) != view_set.size_px:
            raise InputError(
                f"{path} is {width_px}x{height_px}, but {size_origin} is {view_set.size_px[0]}x{view_set.size_px[1]}. "
                "Take every photo with that camera, at the size at which it will grade."
            )
        try:
            view = detect_target(luma, str(path), is_on_belt=is_on_belt, allow_chessboard=True)
            if not is_distinct_view(
                view, [other for other in view_set.views if other.is_on_belt == is_on_belt], view_set.size_px
            ):
                raise UnusableViewError("repeats an earlier view")
            view_set.views.append(view)
        except UnusableViewError as reason:
            view_set.rejection_reasons[str(path)] = str(reason)
    return view_set


def _list_photos(paths: Sequence[Path]) -> list[Path]:
    photo_paths = []
    for path in paths:
        photos = find_image_files(path) if path.is_dir() else [path]
        if not photos or not path.exists():
            raise InputError(f"There is no photo at {path}. Check the path.")
        photo_paths += photos
    return photo_paths


def _read_unrotated_luma(path: Path) -> ImageArray:
    if read_image_header(path).orientation != 1:
        raise InputError(
            f"{path} is rotated by its EXIF tag, so its pixels are not in sensor coordinates. Switch the camera's "
            "auto-rotation off, or clear the tag (exiftool -Orientation= FILE)."
        )
    return cv2.cvtColor(read_image(path), cv2.COLOR_BGR2GRAY)
