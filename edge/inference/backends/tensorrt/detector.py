"""Detect objects on the GPU. Each inference cycle is enqueued on one stream, and the host synchronises once."""

import weakref
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from time import perf_counter

import numpy as np

from edge.config.model import ModelConfig
from edge.core.arrays import FloatArray
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.core.roi import Roi
from edge.core.timing import GpuTiming, StageTimers
from edge.inference.backends.tensorrt.candidates import OutputReader
from edge.inference.backends.tensorrt.device import Gpu
from edge.inference.backends.tensorrt.engine_file import EngineFile
from edge.inference.backends.tensorrt.graph import GraphLauncher
from edge.inference.backends.tensorrt.preprocessor import FrameMapper, GpuPreprocessor, MappedFrame
from edge.inference.backends.tensorrt.runner import EngineRunner
from edge.inference.candidates import PassOutput
from edge.inference.layout_selection import OutputProbe
from edge.inference.network import NetworkDetector, add_error_context
from edge.inference.scales import MAX_INPUT_PX
from edge.inference.spec import ModelSpec, find_image_axes, read_model_spec
from edge.inference.suppression import select_distinct_boxes_compiled
from edge.preprocessing.letterbox import Letterbox

MAX_CACHED_PLANS = 8
MAX_CACHED_FRAME_BUFFERS = 32


class GpuDetector(NetworkDetector):
    """A detector that runs a TensorRT engine. `close` frees its device resources."""

    _select_boxes = staticmethod(select_distinct_boxes_compiled)

    def __init__(
        self,
        path: Path,
        config: ModelConfig,
        item_px: tuple[float, float] | None = None,
        stages: StageTimers | None = None,
    ) -> None:
        engine_file = EngineFile.read(path)
        self.gpu = Gpu()
        self._resources = resources = _DeviceResources()
        # Runs at interpreter exit at the latest, before pycuda is finalised.
        self.close = weakref.finalize(self, resources.release, self.gpu)
        with self.gpu.activate_context(), add_error_context(path):
            self._initial_free_bytes = self.gpu.get_free_bytes()
            resources.runner = runner = EngineRunner(self.gpu, engine_file)
            spec = read_model_spec(
                engine_file.metadata,
                runner.input_shape,
                runner.output_shapes[0],
                config,
                other_output_shapes=runner.output_shapes[1:],
                has_byte_input=runner.input_type is np.uint8,
                probe_outputs=partial(_probe_output_shapes, runner),
            )
            resources.mapper = FrameMapper(self.gpu, needs_colour=spec.channels == "rgb")
        max_input_px = min(MAX_INPUT_PX, *_get_max_input_size(runner)) // spec.stride_px * spec.stride_px
        super().__init__(spec, config, item_px, stages, max_input_px)

    def detect_objects(self, frame: Frame, roi: Roi) -> Detections:
        start_s = perf_counter()
        with self.gpu.activate_context():
            outputs, device_s, mapping_s = self._run_passes(frame, roi)
        finished_s = perf_counter()
        detections = self._decode_outputs(frame, roi, outputs)
        preprocessing_s, engine_s, filtering_s = device_s
        end_s = perf_counter()
        stages = self._stages
        # The remainder is host time for launching and waking up. It is added to the stage that it delays.
        launching_s = max(finished_s - start_s - mapping_s - sum(device_s), 0)
        stages.reconstruction.samples_s.append(mapping_s + launching_s + preprocessing_s)
        stages.inference.samples_s.append(engine_s)
        stages.decoding.samples_s.append(filtering_s + end_s - finished_s)
        stages.gpu.append(GpuTiming(preprocessing_s, engine_s, filtering_s, end_s - start_s - engine_s))
        return detections

    def get_device_memory_mb(self) -> float:
        """Return the decrease in free device memory since before the engine loaded. Other processes affect it too."""
        with self.gpu.activate_context():
            return round((self._initial_free_bytes - self.gpu.get_free_bytes()) / 1e6, 1)

    @property
    def uses_graph(self) -> bool:
        return self._resources.engine_launcher is not None and self._resources.engine_launcher.is_graph

    def _get_last_outputs(self) -> list[FloatArray]:
        with self.gpu.activate_context():
            return [plan.reader.read_rows() for plan in self._resources.last_plans]

    def _run_diagnostic_pass(self, frame: Frame, roi: Roi, spec: ModelSpec) -> FloatArray:
        assert self._resources.mapper
        with self.gpu.activate_context():
            mapped_frame = self._resources.mapper.map_frame(frame)
            # The plan is not cached, since a cached one holds the last output.
            self._resources.diagnostic_plan = self._create_plan(spec, self._get_passes(roi)[0][1], mapped_frame)
            self._run_plans([self._resources.diagnostic_plan], mapped_frame)
            return self._resources.diagnostic_plan.reader.read_rows()

    def _run_passes(self, frame: Frame, roi: Roi) -> tuple[list[PassOutput], list[float], float]:
        """Return the output of each pass, the device time of each stage, and the time spent mapping `frame`."""
        resources = self._resources
        passes = self._get_passes(roi)
        assert resources.mapper
        if len(resources.plans) > MAX_CACHED_PLANS:  # still images can have many sizes
            resources.plans.clear()
        start_s = perf_counter()
        mapped_frame = resources.mapper.map_frame(frame)
        mapping_s = perf_counter() - start_s
        resources.last_plans = plans = [self._get_plan(letterbox, mapped_frame) for _, letterbox in passes]
        self._run_plans(plans, mapped_frame)
        device_s = [sum(stage_s) for stage_s in zip(*(plan.get_device_times_s() for plan in plans), strict=True)]
        return [plan.reader.read_output() for plan in plans], device_s, mapping_s

    def _run_plans(self, plans: Sequence["_PassPlan"], mapped_frame: MappedFrame) -> None:
        """Enqueue every plan, and wait for the last."""
        resources = self._resources
        assert resources.runner
        for plan in plans:
            if resources.runner.active_binding is not plan.binding:
                if len(plans) > 1:
                    self.gpu.stream.synchronize()  # TensorRT's context must be idle while its shape changes
                resources.runner.bind_tensors(plan.binding)
                resources.engine_launcher = GraphLauncher(self.gpu, [resources.runner.enqueue_inference])
            assert resources.engine_launcher
            plan.enqueue(mapped_frame, resources.engine_launcher)
        plans[-1].events[-1].synchronize()

    def _get_plan(self, letterbox: Letterbox, frame: MappedFrame) -> "_PassPlan":
        """Return the cached plan for `letterbox` and the size of `frame`, creating it if necessary."""
        key = (letterbox, frame.width_px, frame.height_px)
        if key not in self._resources.plans:
            self._resources.plans[key] = self._create_plan(self.spec, letterbox, frame)
        return self._resources.plans[key]

    def _create_plan(self, spec: ModelSpec, letterbox: Letterbox, frame: MappedFrame) -> "_PassPlan":
        assert self._resources.runner
        frame_size_px = frame.width_px, frame.height_px
        plan = _PassPlan(self.gpu, self._resources.runner, spec, letterbox, frame_size_px, self._score_threshold)
        if not spec.layout.assembly:
            self._check_output(plan.binding.outputs[spec.layout.rows_index].shape)
        return plan


def _get_max_input_size(runner: EngineRunner) -> tuple[int, int]:
    _, height_px, width_px = (runner.max_input_shape[axis] for axis in find_image_axes(runner.input_shape))
    return width_px, height_px


def _probe_output_shapes(runner: EngineRunner) -> OutputProbe:
    shapes = runner.resolve_output_shapes((1, *runner.max_input_shape[1:]))
    return OutputProbe(_get_max_input_size(runner), [np.broadcast_to(np.nan, shape) for shape in shapes])


class _PassPlan:
    """The device memory and the kernel launches for one inference pass."""

    def __init__(
        self,
        gpu: Gpu,
        runner: EngineRunner,
        spec: ModelSpec,
        letterbox: Letterbox,
        frame_size_px: tuple[int, int],
        min_score: float,
    ) -> None:
        self._gpu = gpu
        self._preprocessor = GpuPreprocessor(gpu, spec, letterbox, frame_size_px, runner.input_type)
        input_shape = spec.get_input_shape(letterbox.width_px, letterbox.height_px)
        self.binding = runner.create_binding(input_shape, self._preprocessor.tensor)
        self.reader = OutputReader(gpu, self.binding, spec.layout, min_score, self._preprocessor.state)
        self._filter_launcher = GraphLauncher(gpu, self.reader.launches)
        # A graph's addresses are fixed, so each camera buffer needs a separate graph.
        self._preprocessing_launchers: dict[MappedFrame, GraphLauncher] = {}
        # The host blocks on the last event instead of spinning, which leaves the core to the control thread.
        self.events = [gpu.cuda.Event(flags) for flags in (0, 0, 0, gpu.cuda.event_flags.BLOCKING_SYNC)]

    def enqueue(self, frame: MappedFrame, engine_launcher: GraphLauncher) -> None:
        """Enqueue preprocessing, inference and filtering, with a timing event before and after each."""
        if frame not in self._preprocessing_launchers:
            if len(self._preprocessing_launchers) >= MAX_CACHED_FRAME_BUFFERS:
                self._preprocessing_launchers.clear()
            self._preprocessing_launchers[frame] = GraphLauncher(self._gpu, self._preprocessor.prepare_launches(frame))
        self.events[0].record(self._gpu.stream)
        for stage, event in zip(
            (self._preprocessing_launchers[frame], engine_launcher, self._filter_launcher), self.events[1:], strict=True
        ):
            stage()
            event.record(self._gpu.stream)

    def get_device_times_s(self) -> list[float]:
        return [end.time_since(start) / 1000 for start, end in pairwise(self.events)]


class _DeviceResources:
    """Resources that must be freed in order, with the context active. A finaliser cannot reference the detector."""

    def __init__(self) -> None:
        self.runner: EngineRunner | None = None
        self.mapper: FrameMapper | None = None
        self.engine_launcher: GraphLauncher | None = None
        self.plans: dict[tuple[Letterbox, int, int], _PassPlan] = {}
        self.last_plans: list[_PassPlan] = []
        self.diagnostic_plan: _PassPlan | None = None

    def release(self, gpu: Gpu) -> None:
        with gpu.activate_context():
            gpu.stream.synchronize()
            self.engine_launcher = self.mapper = self.diagnostic_plan = None
            self.plans.clear()
            self.last_plans.clear()
            if self.runner:
                self.runner.close()
        gpu.close()
