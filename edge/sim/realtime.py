"""The plant's camera in real time. It runs in a child process, so it shares neither the runtime's GIL nor its heap.

Like a driver, it fills a small ring of shared buffers, and drops frames while none is free.
"""

import multiprocessing
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import floor, prod
from multiprocessing.connection import wait
from typing import Any

import cv2
import numpy as np

from edge.core.arrays import ImageArray
from edge.core.buffers import BufferPool
from edge.core.errors import MachineFault
from edge.core.frame import Frame, SourceInfo
from edge.runtime.supervisor import STOP_SIGNALS
from edge.sim.collage import create_renderer
from edge.sim.pins import PinChange
from edge.sim.plant import Plant
from edge.sim.webcam import wrap_yuyv_frame

BUFFER_COUNT = 4
_PROCESS_ENDED_MESSAGE = "The simulator's camera process has ended. Check that the board has free memory."


class SubprocessCamera:
    def __init__(self, plant: Plant) -> None:
        context = multiprocessing.get_context("spawn")
        self._plant = plant
        camera = plant.config.camera
        shape = (BUFFER_COUNT, camera.height_px, camera.width_px, 2)
        memory = context.RawArray("B", prod(shape))
        self._buffers = _view_as_images(memory, shape)
        self._frame_pipe, child_frame_pipe = context.Pipe()
        child_pin_pipe, self._pin_pipe = context.Pipe(
            duplex=False
        )  # a separate pipe, because another thread writes to it
        self._process = context.Process(
            target=_run_camera_process,
            args=((type(plant), plant.config, plant.scene), memory, shape, child_frame_pipe, child_pin_pipe),
            daemon=True,
        )
        self._process.start()
        child_frame_pipe.close()
        child_pin_pipe.close()
        self._buffer_pool = BufferPool()
        self.last_frame_s = 0.0
        self.info = SourceInfo()
        self.dropped_frames = 0
        self._sequence: int | None = None

    def start(self) -> None:
        """Wait until the child has compiled its kernels, then queue the buffers."""
        try:
            self._plant.belt.started_s = self._frame_pipe.recv()
        except EOFError:
            raise MachineFault(_PROCESS_ENDED_MESSAGE) from None
        for index in range(BUFFER_COUNT):
            self._frame_pipe.send(index)
        self.last_frame_s = time.monotonic()

    def apply_pin_change(self, change: PinChange) -> None:
        with suppress(OSError):  # pins must go off even if the child has died; `acquire_frame` reports that
            self._pin_pipe.send(tuple(change))

    @contextmanager
    def acquire_frame(self, not_before_s: float) -> Iterator[Frame | None]:
        index = frame = None
        try:
            while self._frame_pipe.poll():
                if index is not None:
                    self._frame_pipe.send(index)
                index, sequence, self.last_frame_s = self._frame_pipe.recv()
                self.dropped_frames += 0 if self._sequence is None else sequence - self._sequence - 1
                self._sequence = sequence
                frame = wrap_yuyv_frame(self._buffers[index], self.last_frame_s, sequence, self._buffer_pool)
        except (EOFError, OSError):
            raise MachineFault(_PROCESS_ENDED_MESSAGE) from None
        try:
            yield frame if self.last_frame_s >= not_before_s else None
        finally:
            if index is not None:
                with suppress(OSError):
                    self._frame_pipe.send(index)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._frame_pipe.close()
        self._pin_pipe.close()


def _view_as_images(memory: Any, shape: tuple[int, ...]) -> ImageArray:
    return np.frombuffer(memory, np.uint8).reshape(shape)


def _run_camera_process(
    plant_definition: tuple[Any, ...],
    memory: Any,
    shape: tuple[int, ...],
    frames: Any,
    pins: Any,
) -> None:
    """Run the child process: render each frame at its readout time, until the parent closes the pipes."""
    for number in STOP_SIGNALS:  # the parent handles them
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(1)
    plant_class, config, scene = plant_definition
    plant = plant_class(config, scene)
    buffers = _view_as_images(memory, shape)
    free_indices = []
    renderer = create_renderer(plant)
    fps = config.camera.fps
    renderer.compile_kernels()
    started_s = time.monotonic()
    sequence = 0
    plant.belt.started_s = started_s
    with suppress(EOFError, OSError):
        frames.send(started_s)
        while True:
            exposed_at_s = started_s + sequence / fps
            while pipes := wait(
                [frames, pins], max(renderer.compute_readout_end_s(exposed_at_s) - time.monotonic(), 0)
            ):
                if pins in pipes:
                    plant.apply_pin_change(PinChange(*pins.recv()))
                if frames in pipes:
                    free_indices.append(frames.recv())
            if free_indices and plant.is_capturing():
                index = free_indices.pop(0)
                renderer.render_yuyv(sequence, exposed_at_s, buffers[index])
                frames.send((index, sequence, renderer.sample_timestamp_s(sequence, exposed_at_s)))
            # Like a free-running camera, skip the frames that there was no time to render.
            sequence = max(sequence + 1, floor((time.monotonic() - renderer.compute_readout_end_s(started_s)) * fps))
