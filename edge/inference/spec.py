"""A model's input and output specification, read from its metadata.

A wrong guess would give wrong detections without an error, so ambiguous metadata is rejected.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from edge.config.model import ChannelOrder, InputName, ModelConfig, ReconstructionOrder
from edge.core.errors import InputError
from edge.inference.layout_selection import ModelOutputs, OutputProbe, select_layout
from edge.inference.layouts import OutputLayout, TensorShape, get_static_size
from edge.inference.metadata import Padding, identify_exporter, parse_literal, read_edge_metadata, read_rfdetr_classes
from edge.preprocessing.modes import MODES, ChannelMode, ValueRange

DETECTION_TASKS = ("detect", "segment", "obb", "pose")
_COLOUR_INPUTS: tuple[InputName, ...] = ("rgb-0-1", "rgb-0-255", "bgr-0-1", "bgr-0-255", "rgb-imagenet")
_GRAY_INPUTS: tuple[InputName, ...] = ("gray-0-1", "gray-0-255")


@dataclass(frozen=True)
class ModelSpec:
    """The parameters for preprocessing a model's input and decoding its output."""

    class_names: tuple[str, ...]
    channels: ChannelMode
    reconstruction_order: ReconstructionOrder
    channel_order: ChannelOrder  # gray_last reverses the planes, which for rgb gives BGR
    padding: Padding
    layout: OutputLayout
    fixed_size_px: tuple[int, int] | None  # (width, height); None if the input size is dynamic
    trained_side_px: int
    stride_px: int
    min_score: float | None
    item_size_range_px: tuple[float, float] | None  # (min, max) trained item size, if the metadata gives it
    max_label_px: float | None  # largest training box, at the trained input size
    value_range: ValueRange = "0-1"
    plane_count: int = 3
    is_channels_last: bool = False  # NHWC rather than NCHW
    input_name: InputName = field(default="rgb", compare=False)  # the value of --channels that gives this input
    plausible_inputs: tuple[InputName, ...] = field(default=(), compare=False)  # to try if nothing is detected

    @property
    def resizes_first(self) -> bool:
        """Whether resizing precedes channel reconstruction. For rgb and ggg the order does not affect the result."""
        return self.reconstruction_order == "after_resize" or self.channels in ("rgb", "ggg")

    def get_input_shape(self, width_px: int, height_px: int) -> tuple[int, ...]:
        if self.is_channels_last:
            return 1, height_px, width_px, self.plane_count
        return 1, self.plane_count, height_px, width_px

    def replace_input(self, name: InputName) -> "ModelSpec":
        """Return a copy with the planes and value range of `name`, which has the form of `bgr-0-255`."""
        planes, _, value_range = name.partition("-")
        return replace(
            self,
            channels="ggg" if planes == "gray" or self.plane_count == 1 else "rgb",
            channel_order="gray_last" if planes == "bgr" and self.plane_count > 1 else "gray_first",
            value_range=cast(ValueRange, value_range),
        )


def read_class_names(metadata: Mapping[str, str], config: ModelConfig) -> tuple[str, ...]:
    """Return the class names from `config` or else `metadata`, and check that they include `config.classes`."""
    names = parse_literal(metadata, "names", (dict, list, tuple)) or read_rfdetr_classes(metadata)
    class_names = config.class_names or tuple(map(str, names.values() if isinstance(names, dict) else names))
    if not class_names:
        raise InputError(
            "its metadata has no class names. List them, in order, under model.class_names in a config, and pass that "
            "file as --config. One line is enough: `model: {class_names: [apple, pear]}`."
        )
    for name in config.classes:
        if name.casefold() not in map(str.casefold, class_names):
            raise InputError(f"it has no class {name!r}. Choose from: {', '.join(class_names)}.")
    return class_names


def find_image_axes(input_shape: TensorShape) -> tuple[int, int, int]:
    """Return the positions of the plane, height and width dimensions in an NCHW or NHWC `input_shape`."""
    sizes = [get_static_size(dimension) for dimension in input_shape]
    if len(sizes) == 4 and sizes[0] in (1, None):
        if sizes[3] in (1, 3) and sizes[1] not in (1, 3):
            return 3, 1, 2
        if sizes[1] in (1, 3, None):
            return 1, 2, 3
    raise InputError(
        f"its input shape is {list(input_shape)}, not one image of 1 or 3 planes. Export it with a batch size of 1."
    )


def read_model_spec(
    metadata: Mapping[str, str],
    input_shape: TensorShape,
    output_shape: TensorShape,
    config: ModelConfig,
    *,
    other_output_shapes: Sequence[TensorShape] = (),
    has_byte_input: bool = False,
    probe_outputs: Callable[[], OutputProbe] | None = None,
) -> ModelSpec:
    """Build the specification from a model's metadata and tensor shapes. Values in `config` take precedence.

    `probe_outputs` runs the network, and is called only if the declared shapes are ambiguous.
    """
    if (task := metadata.get("task", "detect")) not in DETECTION_TASKS:
        remedy = "Pass it as --classifier" if task == "classify" else "Export one that was trained with task=detect"
        raise InputError(f"it is a {task} model, not a detector. {remedy}.")
    edge_metadata = read_edge_metadata(metadata)
    class_names = read_class_names(metadata, config)
    axes = find_image_axes(input_shape)
    plane_count, height_px, width_px = (get_static_size(input_shape[axis]) for axis in axes)
    fixed_size_px = (width_px, height_px) if width_px and height_px else None
    exporter = identify_exporter(metadata)
    input_name = config.channels or edge_metadata.channels or ("rgb" if exporter or plane_count == 1 else None)
    layout = select_layout(
        ModelOutputs(metadata, [output_shape, *other_output_shapes], fixed_size_px, len(class_names)),
        config.layout or edge_metadata.layout,
        probe_outputs,
        has_input=input_name is not None,
    )
    if not (input_name or layout.default_input):
        raise InputError("its metadata does not specify the input channels. Set --channels rgb for ordinary colour.")
    trained_size = parse_literal(metadata, "imgsz", (int, list, tuple)) or 640
    spec = ModelSpec(
        class_names=class_names,
        channels="rgb",
        reconstruction_order=config.rebuild or edge_metadata.rebuild or "before_resize",
        channel_order="gray_first",
        padding=edge_metadata.padding,
        layout=layout,
        fixed_size_px=fixed_size_px,
        trained_side_px=trained_size if isinstance(trained_size, int) else max(trained_size),
        stride_px=max(parse_literal(metadata, "stride", (int,)) or 32, 32),
        min_score=edge_metadata.least_score,
        item_size_range_px=edge_metadata.item_px,
        max_label_px=edge_metadata.largest_label_px,
        plane_count=plane_count or 3,
        is_channels_last=axes[0] == 3,
        input_name=input_name or "rgb",
    )
    spec = _resolve_input(spec, config.channel_order or edge_metadata.channel_order, has_byte_input=has_byte_input)
    # `edge build` records the input that it was given, whereas `edge train` records the one that it trained on.
    is_trained_input = edge_metadata.channels and (edge_metadata.item_px or edge_metadata.largest_label_px)
    if (is_trained_input and not config.channels) or spec.channels not in ("rgb", "ggg"):
        return spec
    plausible_inputs = _COLOUR_INPUTS if spec.channels == "rgb" else _GRAY_INPUTS
    if exporter:  # its planes are certain, but a converter may have changed the value range
        plausible_inputs = plausible_inputs[:2]
    if has_byte_input:
        plausible_inputs = tuple(name for name in plausible_inputs if name.endswith("0-255"))
    return replace(spec, plausible_inputs=tuple(name for name in plausible_inputs if spec.replace_input(name) != spec))


def _resolve_input(spec: ModelSpec, channel_order: ChannelOrder | None, *, has_byte_input: bool) -> ModelSpec:
    """Set the planes and value range from `spec.input_name`. A channel mode takes the model family's convention."""
    name = spec.input_name
    if name not in MODES:
        if has_byte_input and not name.endswith("0-255"):
            raise InputError(f"its input is uint8, which cannot hold {name}. Set --channels rgb-0-255.")
        return spec.replace_input(name)
    if spec.plane_count == 1 and name not in ("rgb", "ggg"):
        raise InputError(f"its input has one plane, and {name} has three. Set --channels gray-0-1.")
    spec = spec.replace_input(spec.layout.default_input or "rgb-0-1")
    return replace(
        spec,
        channels=spec.channels if name == "rgb" else name,
        channel_order=channel_order or (spec.channel_order if name == "rgb" else "gray_first"),
        value_range="0-255" if has_byte_input else spec.value_range,
    )
