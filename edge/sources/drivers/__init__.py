"""Camera drivers. Each driver's library is imported only when the config selects it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from edge.config.camera import LineCameraConfig
from edge.core.errors import InputError
from edge.sources.drivers.base import BufferAllocator, CameraDriver
from edge.sources.drivers.gige import GigECamera
from edge.sources.drivers.gstreamer import GStreamerCamera
from edge.sources.drivers.picamera import PiCamera
from edge.sources.drivers.rtsp import RtspCamera
from edge.sources.drivers.v4l2 import V4l2Camera


@contextmanager
def open_camera(camera: LineCameraConfig, allocate: BufferAllocator | None = None) -> Iterator[CameraDriver]:
    """Open and start the configured camera, and wait for its first frame unless it is triggered.

    Raises InputError if it does not support the config, and MachineFault if it is missing, busy or failing.
    """
    source = camera.source
    if source is None:
        raise InputError("The config names no camera. Add camera.source, as docs/cameras.md shows.")
    pixel_format = source.pixel_format or ("BGR" if source.driver in ("rtsp", "gige") else None)
    if (camera.width_px % 2 or camera.height_px % 2) and pixel_format not in ("BGR", "GREY", "MJPEG"):
        raise InputError("YUYV and NV12 need even dimensions. Change camera.width_px or camera.height_px.")
    with ExitStack() as cleanup:
        driver: CameraDriver
        if source.driver == "v4l2":
            driver = V4l2Camera(camera, source, cleanup, allocate)
        elif source.driver == "picamera2":
            driver = PiCamera(camera, source, cleanup)
        elif source.driver == "rtsp":
            driver = RtspCamera(camera, source, cleanup)
        elif source.driver == "gige":
            driver = GigECamera(camera, source, cleanup)
        else:
            driver = GStreamerCamera(camera, source, cleanup)
        if camera.trigger is None:
            driver.wait_for_first_frame()
        yield driver
