"""The real images used in training: labelled images to crop, and textures for the renderer."""

from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import yaml

from edge.core.arrays import FloatArray, ImageArray
from edge.core.errors import InputError
from edge.measurement.ellipse import sample_unit_circle
from edge.measurement.outline import trace_outlines

from . import m18k

CAP_TEXTURE_PX = 128
CAP_TEXTURE_RADIUS_PX = 60
MIN_TEXTURE_DIAMETER_PX = 70
SATURATION_LEVEL = 245
MAX_BED_PIN_PX = 16  # the teacher model does not label smaller caps


class LabelledImage(NamedTuple):
    bgr: ImageArray
    outlines: list[FloatArray]  # (x, y) points that span each cap, hidden parts included
    max_pin_px: float  # caps under this size may be unlabelled


@dataclass(frozen=True)
class Assets:
    cap_textures: list[FloatArray] = field(default_factory=list)  # gray, warped to a centred circle, brightness about 1
    background_textures: list[FloatArray] = field(default_factory=list)  # BGR, from 0 to 1
    m18k_images: list[LabelledImage] = field(default_factory=list)
    bed_images: list[LabelledImage] = field(default_factory=list)


def read_bed_regions() -> dict[str, Any]:
    """Return the cap and ground regions of each button-beds image that is used in training, by file name."""
    return dict(yaml.safe_load(resources.files("edge.engines").joinpath("mushroom-photos.yaml").read_text()))


def read_image(path: Path) -> ImageArray:
    if not path.is_file() or (bgr := cv2.imread(str(path))) is None:
        raise InputError(f"Cannot read {path}. engines/MODEL_CARD.md says where the training images come from.")
    return np.asarray(bgr)


def load_assets(
    beds_directory: Path, m18k_paths: tuple[Path, ...] = (), pseudo_labels_path: Path | None = None
) -> Assets:
    """Load the textures and labelled images. `pseudo_labels_path` is an .npz file of button-beds boxes by name."""
    assets = Assets()
    for name, regions in read_bed_regions().items():
        bgr = read_image(beds_directory / name)
        assets.background_textures.extend(
            bgr[top:bottom, left:right] / np.float32(255) for left, top, right, bottom in regions["ground"]
        )
        centres, sizes = np.hsplit(np.array(regions["caps"], float), 2)
        assets.cap_textures.extend(_extract_cap_textures(bgr, np.hstack([centres - sizes / 2, centres + sizes / 2])))
        if pseudo_labels_path:
            corners = np.load(pseudo_labels_path)[name].reshape(-1, 2, 2)
            outlines = [box.mean(axis=0) + sample_unit_circle(32) * np.ptp(box, axis=0) / 2 for box in corners]
            assets.bed_images.append(LabelledImage(bgr, outlines, MAX_BED_PIN_PX))
    for path in m18k_paths:
        bgr = read_image(path)
        outlines = m18k.read_outlines(path)
        assets.m18k_images.append(LabelledImage(bgr, m18k.complete_outlines(outlines), m18k.MAX_PIN_PX))
        whole_caps = [outline for outline in outlines if _is_large_and_round(outline)][:2]
        assets.cap_textures.extend(_extract_cap_textures(bgr, m18k.get_bounding_boxes(whole_caps)))
    return assets


def _is_large_and_round(outline: FloatArray) -> bool:
    radius_px = cv2.minEnclosingCircle(outline)[1]
    return bool(2 * radius_px >= MIN_TEXTURE_DIAMETER_PX and cv2.contourArea(outline) > 0.88 * np.pi * radius_px**2)


def _extract_cap_textures(bgr: ImageArray, boxes_px: FloatArray) -> list[FloatArray]:
    gray = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    outlines = trace_outlines(gray, boxes_px)
    textures = []
    axes = outlines.ellipses.compute_radial_vectors(np.eye(2)) / CAP_TEXTURE_RADIUS_PX
    for centre, axis in zip(outlines.ellipses.centres[outlines.is_reliable], axes[outlines.is_reliable], strict=True):
        inner_axis = 0.97 * axis  # excludes the background
        to_image = np.column_stack([inner_axis, centre - 0.5 - inner_axis @ np.full(2, (CAP_TEXTURE_PX - 1) / 2)])
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        texture = cv2.warpAffine(gray, to_image, (CAP_TEXTURE_PX,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        level = np.percentile(texture[32:96, 32:96], 90)
        if level < SATURATION_LEVEL:  # an overexposed cap is a flat disc, like a hole
            textures.append(texture / np.float32(level))
    return textures
