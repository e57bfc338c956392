"""Output tensor layouts of the supported detectors, shared by the CPU and GPU backends."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from edge.config.model import InputName, LayoutName

TensorShape = Sequence[int | str | None]  # a name or None is a dynamic dimension
ExtraFields = Literal["mask_coefficients", "angle", "keypoints"]
GRID_STRIDES_PX = (8, 16, 32, 64)  # the last is used only by P6 models
UNUSED_SLOT = -1
_FIRST_OUTPUT_NAMES = ("output0", "output", "dets", "pred_boxes")


@dataclass(frozen=True)
class OutputLayout:
    """An output format: each candidate has four box fields, then either per-class scores or a score and a class ID."""

    name: LayoutName
    has_class_scores: bool
    is_fields_first: bool = False  # [1, fields, candidates] rather than [1, candidates, fields]
    has_objectness: bool = False  # an objectness factor precedes the class scores
    has_corner_boxes: bool = False  # left, top, right, bottom rather than centre and size
    is_detr: bool = False  # boxes are normalised to [0, 1], and the image is stretched rather than letterboxed
    is_padded_at_end: bool = False  # the letterbox pads only the right and bottom
    has_grid_offsets: bool = False  # boxes may be offsets from their grid cell and logarithms of their size
    assembly: Literal["yolov7_nms", "boxes_and_logits"] | None = None  # see `candidates.assemble_rows`
    default_input: InputName | None = None  # the input that the model family defines, if any
    # The remaining fields depend on the model.
    rows_index: int = 0  # the position, among the model's outputs, of the candidates
    masks_index: int | None = None  # of the mask prototypes, or without mask coefficients, of one mask per candidate
    extra_fields: ExtraFields | None = None  # the fields that end each candidate
    extra_field_count: int = 0
    slot_class_ids: tuple[int, ...] = ()  # the class of each logit, or UNUSED_SLOT

    @property
    def needs_nms(self) -> bool:
        """Whether the output has duplicate boxes that need non-maximum suppression."""
        return self.has_class_scores and not self.is_detr

    @property
    def decoded_extra_count(self) -> int:
        """The number of extra fields that decoding reads."""
        return 0 if self.extra_fields == "keypoints" else self.extra_field_count

    def get_field_count(self, class_count: int) -> int:
        score_field_count = class_count + self.has_objectness if self.has_class_scores else 2
        return 4 + score_field_count + self.extra_field_count

    def get_row_dimensions(self, shape: TensorShape) -> tuple[int | None, int | None]:
        """Return the candidate count and field count of a three-dimensional `shape`; None where dynamic."""
        first, second = map(get_static_size, shape[1:])
        return (second, first) if self.is_fields_first else (first, second)

    def matches_shape(self, shape: TensorShape, class_count: int) -> bool:
        """Return whether candidates of `shape` can have this layout. A dynamic field dimension always matches."""
        return len(shape) == 3 and self.get_row_dimensions(shape)[1] in (None, self.get_field_count(class_count))


OUTPUT_LAYOUTS = {
    layout.name: layout
    for layout in (
        OutputLayout(
            "yolox",
            has_class_scores=True,
            has_objectness=True,
            is_padded_at_end=True,
            has_grid_offsets=True,
            default_input="bgr-0-255",
        ),
        OutputLayout("yolov5", has_class_scores=True, has_objectness=True),
        OutputLayout("yolov7", has_class_scores=True, has_objectness=True, default_input="rgb-0-1"),
        OutputLayout("yolov7-end2end", False, has_corner_boxes=True, assembly="yolov7_nms", default_input="rgb-0-1"),
        OutputLayout("yolov8", has_class_scores=True, is_fields_first=True),
        OutputLayout("yolov8-transposed", has_class_scores=True),
        OutputLayout("yolov9", has_class_scores=True, is_fields_first=True, default_input="rgb-0-1"),
        OutputLayout("end2end", has_class_scores=False, has_corner_boxes=True),
        OutputLayout("rtdetr", has_class_scores=False, is_detr=True),
        OutputLayout("rtdetr-scores", has_class_scores=True, is_detr=True),
        OutputLayout("rfdetr", False, is_detr=True, assembly="boxes_and_logits", default_input="rgb-imagenet"),
        OutputLayout("rfdetr-from-0", False, is_detr=True, assembly="boxes_and_logits", default_input="rgb-imagenet"),
    )
}


def get_static_size(dimension: int | str | None) -> int | None:
    """Return the size of a tensor dimension, or None if it is dynamic."""
    return dimension if isinstance(dimension, int) and dimension > 0 else None


def sort_output_names(names: Iterable[str]) -> list[str]:
    """Put the output with the boxes first, since an engine need not keep the model's order."""
    return sorted(names, key=lambda name: name not in _FIRST_OUTPUT_NAMES)


def compute_grid_shapes(width_px: int, height_px: int) -> list[tuple[int, int]]:
    """Return the rows and columns of the grid at each of GRID_STRIDES_PX."""
    return [(-(-height_px // stride_px), -(-width_px // stride_px)) for stride_px in GRID_STRIDES_PX]
