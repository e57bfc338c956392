"""Selection of a model's output layout from its metadata and tensor shapes. A refusal names the flags to set."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import NamedTuple

from edge.config.model import LayoutName
from edge.core.arrays import FloatArray
from edge.core.errors import InputError
from edge.inference.candidates import are_grid_offsets
from edge.inference.layouts import (
    OUTPUT_LAYOUTS,
    UNUSED_SLOT,
    OutputLayout,
    TensorShape,
    compute_grid_shapes,
    get_static_size,
)
from edge.inference.metadata import identify_exporter, list_exporter_layouts, parse_literal, read_rfdetr_classes

logger = logging.getLogger(__name__)

COCO_SLOT_COUNT = 91
COCO_CATEGORY_IDS = sorted(set(range(1, COCO_SLOT_COUNT)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
# yolov7 and yolov9 are omitted, because their shapes are those of yolov5 and yolov8.
_INFERRED_LAYOUTS = [name for name in OUTPUT_LAYOUTS if name not in ("yolov7", "yolov9")]
_DESCRIPTIONS: dict[LayoutName, str] = {
    "yolox": "YOLOX",
    "yolov5": "YOLOv5, v6 or v7",
    "yolov8": "YOLOv8, v9, 11 or raw 26",
    "yolov8-transposed": "YOLOv8 with one row per box",
    "end2end": "YOLOv10, end-to-end YOLO26 or an export with NMS",
    "rtdetr": "RT-DETR with a class ID",
    "rtdetr-scores": "RT-DETR with a score per class",
    "rfdetr": "RF-DETR whose first class name has ID 1, after an unnamed supercategory",
    "rfdetr-from-0": "RF-DETR whose first class name has ID 0",
}


class OutputProbe(NamedTuple):
    """A model's outputs for a black image. A backend that resolves only the shapes fills them with NaN."""

    input_size_px: tuple[int, int]
    outputs: list[FloatArray]


@dataclass(frozen=True)
class ModelOutputs:
    """What is known of a model's outputs before its layout is selected."""

    metadata: Mapping[str, str]
    shapes: Sequence[TensorShape]
    input_size_px: tuple[int, int] | None  # None if dynamic
    class_count: int


def select_layout(
    model: ModelOutputs,
    declared: LayoutName | None,
    probe_outputs: Callable[[], OutputProbe] | None,
    *,
    has_input: bool,
) -> OutputLayout:
    """Return the only layout that fits `model`. `probe_outputs` is called only if the declared shapes do not decide.

    `has_input` tells whether the model's input is already specified; otherwise a refusal includes --channels.
    """
    layouts = _match_layouts(model, declared)
    has_dynamic_shape = not all(get_static_size(size) for shape in model.shapes for size in shape[1:])
    has_extra_fields = len(model.shapes) > 1 or model.metadata.get("task") == "pose"
    if probe_outputs and (len(layouts) > 1 or (has_dynamic_shape and has_extra_fields)):
        probe = probe_outputs()
        model = replace(model, shapes=[output.shape for output in probe.outputs], input_size_px=probe.input_size_px)
        layouts = _match_layouts(model, declared)
        if [layout.name for layout in layouts[:2]] == ["yolox", "yolov5"]:
            rows = probe.outputs[0][0]
            if are_grid_offsets(rows[:, :4]):
                layouts = layouts[:1]
            elif (rows[:, 4] == 1).all():  # YOLOv6 has one box per cell too, and a constant objectness
                layouts = layouts[1:]
    shapes = " and ".join(str(list(shape)) for shape in model.shapes)
    if not layouts:
        remedy = _describe_remedy(model, declared, has_input=has_input)
        raise InputError(
            f"its output shape {shapes} does not match a detector with {model.class_count} classes. {remedy}"
        )
    if len(layouts) > 1:
        choices = _describe_choices(layouts, has_input=has_input)
        raise InputError(f"its output shape {shapes} matches several layouts. {choices}")
    layout = layouts[0]
    if layout.slot_class_ids and model.class_count - 1 not in layout.slot_class_ids:
        logger.warning(
            "With --layout rfdetr the last of model.class_names has no output, so it is never reported. "
            "If the first name is that of class ID 0, set --layout rfdetr-from-0."
        )
    return layout


def _match_layouts(model: ModelOutputs, declared: LayoutName | None) -> list[OutputLayout]:
    names: Sequence[LayoutName]
    if declared:
        names = ["yolov7", "yolov7-end2end"] if declared == "yolov7" else [declared]
    else:
        names = list_exporter_layouts(model.metadata) or _INFERRED_LAYOUTS
    layouts = {name: layout for name in names if (layout := _fit_layout(OUTPUT_LAYOUTS[name], model))}
    if {"yolov8-transposed", "rtdetr-scores"} <= layouts.keys() and model.input_size_px:
        has_grid = _has_row_per_cell(layouts["yolov8-transposed"], model)
        del layouts["rtdetr-scores" if has_grid else "yolov8-transposed"]
    # Layouts that differ in name only, as both numberings of RF-DETR's single class do, are one choice.
    distinct = {replace(layout, name="yolov8"): layout for layout in reversed(layouts.values())}
    return list(distinct.values())[::-1]


def _fit_layout(layout: OutputLayout, model: ModelOutputs) -> OutputLayout | None:
    """Return `layout` with its model-dependent fields set, or None if it does not fit `model`."""
    shape = model.shapes[0]
    if layout.assembly == "yolov7_nms":
        return layout if len(shape) == 2 and get_static_size(shape[1]) in (7, None) else None
    if len(shape) != 3:
        return None
    if layout.assembly == "boxes_and_logits":
        return _fit_rfdetr_layout(layout, model)
    if layout.has_grid_offsets and model.input_size_px and not _has_row_per_cell(layout, model):
        return None
    if layout.is_fields_first and identify_exporter(model.metadata) != "ultralytics":
        # YOLOv9 exports its auxiliary heads, with the same shape, before the main one.
        same_indices = [index for index, other in enumerate(model.shapes) if list(other[1:]) == list(shape[1:])]
        layout = replace(layout, rows_index=same_indices[-1])
    variants = _list_task_variants(layout, model)
    return next((variant for variant in variants if variant.matches_shape(shape, model.class_count)), None)


def _has_row_per_cell(layout: OutputLayout, model: ModelOutputs) -> bool:
    assert model.input_size_px
    cell_counts = list(accumulate(map(prod, compute_grid_shapes(*model.input_size_px))))
    return layout.get_row_dimensions(model.shapes[0])[0] in (None, *cell_counts[-2:])


def _list_task_variants(layout: OutputLayout, model: ModelOutputs) -> list[OutputLayout]:
    """Return `layout` with each set of extra fields that the model's task and other outputs allow."""
    task = model.metadata.get("task")
    if task == "obb":
        return [replace(layout, has_corner_boxes=False, extra_fields="angle", extra_field_count=1)]
    if task == "pose":
        if keypoint_shape := parse_literal(model.metadata, "kpt_shape", (list, tuple)):
            with suppress(TypeError):
                return [replace(layout, extra_fields="keypoints", extra_field_count=int(prod(keypoint_shape)))]
        row_count, field_count = layout.get_row_dimensions(model.shapes[0])
        extra_count = (field_count or 0) - layout.get_field_count(model.class_count)
        is_plausible = row_count and field_count and row_count > field_count and extra_count >= 2
        return [replace(layout, extra_fields="keypoints", extra_field_count=extra_count)] if is_plausible else []
    mask_variants = [
        replace(layout, masks_index=index, extra_fields="mask_coefficients", extra_field_count=prototype_count)
        for index, shape in enumerate(model.shapes)
        if len(shape) == 4 and (prototype_count := get_static_size(shape[1]))
    ]
    return mask_variants if task == "segment" else [layout, *mask_variants]


def _fit_rfdetr_layout(layout: OutputLayout, model: ModelOutputs) -> OutputLayout | None:
    boxes_shape, *other_shapes = model.shapes
    if boxes_shape[2] != 4 or not other_shapes or len(other_shapes[0]) != 3:
        return None
    slot_count = get_static_size(other_shapes[0][2]) or 0
    class_count = model.class_count
    class_slots: Sequence[int] = list(read_rfdetr_classes(model.metadata))
    if class_slots:
        if len(class_slots) != class_count:
            return None
    elif (slot_count, class_count) == (COCO_SLOT_COUNT, len(COCO_CATEGORY_IDS)):
        class_slots = COCO_CATEGORY_IDS
    elif 0 <= slot_count - class_count <= 2:  # one slot may be unused at each end
        class_slots = range(layout.name == "rfdetr", slot_count)[:class_count]
    else:
        return None
    class_ids = {slot: class_id for class_id, slot in enumerate(class_slots)}
    # An unused slot never scores, so a single class can take every slot, whichever the numbering.
    default_class_id = 0 if class_count == 1 else UNUSED_SLOT
    # A third output holds one square mask per candidate, or keypoints.
    has_masks = len(other_shapes) > 1 and len(other_shapes[1]) == 4 and other_shapes[1][2] == other_shapes[1][3]
    return replace(
        layout,
        slot_class_ids=tuple(class_ids.get(slot, default_class_id) for slot in range(slot_count)),
        masks_index=2 if has_masks else None,
    )


def _describe_choices(layouts: Sequence[OutputLayout], *, has_input: bool) -> str:
    choices = [
        f"--layout {layout.name}"
        + ("" if has_input or layout.default_input else " --channels rgb")
        + (f" (for {_DESCRIPTIONS[layout.name]})" if len(layouts) > 1 and layout.name in _DESCRIPTIONS else "")
        for layout in layouts
    ]
    return f"Set {' or '.join(choices)}."


def _mistakes_axes(layout: OutputLayout, shape: TensorShape) -> bool:
    """Return whether `layout` fits `shape` only by reading its one dynamic dimension as the fields."""
    if len(shape) != 3:
        return False
    row_count, field_count = layout.get_row_dimensions(shape)
    return row_count is not None and field_count is None


def _describe_remedy(model: ModelOutputs, declared: LayoutName | None, *, has_input: bool) -> str:
    """Return the remedy for a model that no eligible layout fits: another layout, class count or export."""
    if all(len(shape) == 5 for shape in model.shapes):
        return "These are raw grids, and their anchors are not in the file. Export it again; for YOLOv7, add --grid."
    other_layouts = _match_layouts(model, None) if declared else []
    other_layouts = other_layouts or [
        layout for name in _INFERRED_LAYOUTS if (layout := _fit_layout(OUTPUT_LAYOUTS[name], model))
    ]
    other_layouts = [layout for layout in other_layouts if not _mistakes_axes(layout, model.shapes[0])]
    if other_layouts:
        return _describe_choices(other_layouts, has_input=has_input)
    sizes = {size for shape in model.shapes for dimension in shape[1:] if (size := get_static_size(dimension))}
    prototype_counts = {0} | {get_static_size(shape[1]) or 0 for shape in model.shapes if len(shape) == 4}
    class_counts = {size - other - extra for size in sizes for other in (1, 4, 5, 6) for extra in prototype_counts}
    is_static = all(get_static_size(dimension) for dimension in model.shapes[0][1:])
    max_count = min(max(sizes, default=0) - 6, 2000) if is_static else 2000  # the largest size counts the candidates
    fitting_counts = [
        f"{count} as {layouts[0].name}"
        for count in sorted(class_counts)
        if 0 < count < max_count and (layouts := _match_layouts(replace(model, class_count=count), declared))
    ]
    if fitting_counts:
        return f"List all its classes under model.class_names: it has {', or '.join(fitting_counts)}."
    return "No supported layout fits it. Export it as docs/models.md describes."
