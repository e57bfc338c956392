"""Filter the engine's output by score on the device, so that the host reads only the remaining candidates."""

from functools import partial

import numpy as np

from edge.core.arrays import FloatArray
from edge.inference.backends.tensorrt.device import DevicePointer, Gpu, StreamOperation
from edge.inference.backends.tensorrt.kernel_source import THREAD_BLOCK_SHAPE
from edge.inference.backends.tensorrt.runner import TensorBinding
from edge.inference.candidates import FIRST_EXTRA_FIELD, INDEX_FIELD, PassOutput, assemble_rows, read_pass_output
from edge.inference.layouts import OutputLayout


class CandidateFilter:
    """The kernel launches that filter one output tensor, and the mapped memory that receives the result."""

    def __init__(
        self,
        gpu: Gpu,
        output: DevicePointer,
        shape: tuple[int, ...],
        dtype: type,
        layout: OutputLayout,
        min_score: float,
        state: DevicePointer,
    ) -> None:
        field_count, candidate_count = shape[1:] if layout.is_fields_first else shape[:0:-1]
        extra_count = layout.decoded_extra_count
        # One row per candidate, so that a dense scene cannot overflow the buffer.
        self._rows = gpu.allocate_mapped_array((candidate_count, FIRST_EXTRA_FIELD + extra_count), np.float32)
        self._row_count = gpu.allocate_mapped_array((1,), np.int32)
        rows_pointer = gpu.get_device_pointer(self._rows)
        count_pointer = gpu.get_device_pointer(self._row_count)
        assert rows_pointer is not None and count_pointer is not None
        strides = (1, candidate_count) if layout.is_fields_first else (field_count, 1)
        class_count = field_count - layout.get_field_count(0) if layout.has_class_scores else 0
        thread_counts = (-(-candidate_count // THREAD_BLOCK_SHAPE[1]), THREAD_BLOCK_SHAPE[1])
        self.launches = [
            gpu.prepare_launch(
                *("filter_candidates", thread_counts, output, dtype is np.float16, candidate_count, *strides),
                *(layout.has_objectness, class_count, extra_count, float(min_score), state, rows_pointer),
            ),
            gpu.prepare_launch("copy_candidate_count", (1, 1), state, count_pointer),
        ]

    def read_candidates(self) -> FloatArray:
        """Return the candidate rows in the network's order, so that ties break as on the CPU.

        The stream must have been synchronised.
        """
        rows = self._rows[: self._row_count[0]]
        return rows[np.argsort(rows[:, INDEX_FIELD])]


class OutputReader:
    """The stream operations that bring one binding's result to the host.

    Masks are copied whole, and so are the few hundred rows of a layout that the host assembles.
    """

    def __init__(
        self, gpu: Gpu, binding: TensorBinding, layout: OutputLayout, min_score: float, state: DevicePointer
    ) -> None:
        self._gpu = gpu
        self._outputs = binding.outputs
        self._layout = layout
        self._min_score = min_score
        self._filter = None
        self.launches: list[StreamOperation] = []
        if not layout.assembly:
            rows = binding.outputs[layout.rows_index]
            self._filter = CandidateFilter(gpu, rows.buffer.pointer, rows.shape, rows.dtype, layout, min_score, state)
            self.launches += self._filter.launches
        self._host_copies: list[FloatArray] = []
        for index, output in enumerate(binding.outputs):
            is_copied = bool(layout.assembly) or index == layout.masks_index
            host_copy = gpu.allocate_mapped_array(output.shape, output.dtype) if is_copied else np.empty(0)
            self._host_copies.append(host_copy)
            if is_copied:
                self.launches.append(
                    partial(gpu.cuda.memcpy_dtoh_async, host_copy, int(output.buffer.pointer), gpu.stream)
                )

    def read_output(self) -> PassOutput:
        """Return the result of the last launch, valid until the next. The stream must have been synchronised."""
        layout = self._layout
        if not self._filter:
            return read_pass_output(self._host_copies, layout, self.read_rows(), self._min_score)
        row_count = layout.get_row_dimensions(self._outputs[layout.rows_index].shape)[0] or 0
        masks = None if layout.masks_index is None else self._host_copies[layout.masks_index][0]
        return PassOutput(self._filter.read_candidates(), row_count, masks)

    def read_rows(self) -> FloatArray:
        """Return every row, unfiltered. The context must be active."""
        if not self._filter:
            return assemble_rows(self._host_copies, self._layout)
        output = self._outputs[self._layout.rows_index]
        rows: FloatArray = np.empty(output.shape, output.dtype)
        self._gpu.cuda.memcpy_dtoh(rows, int(output.buffer.pointer))
        return rows
