"""The GStreamer driver against real pipelines. `make test-gstreamer` runs these and allows no skip."""

import gc
import os
import time
from itertools import pairwise

import numpy as np
import pytest

from edge.core.errors import InputError, MachineFault
from edge.sources.drivers import gstreamer, open_camera
from support.cameras import create_camera_config, wait_for_frame

LIVE_SOURCE = "videotestsrc name=source is-live=true"


@pytest.fixture(scope="module", autouse=True)
def gst():
    try:
        return gstreamer.load_gstreamer()[1]
    except InputError as error:
        if os.environ.get("EDGE_GSTREAMER_TESTS"):
            raise
        pytest.skip(f"run make test-gstreamer: {error}")


def create_config(pipeline=LIVE_SOURCE, **options):
    return create_camera_config("gstreamer", pipeline=pipeline, lock_exposure=False, **options)


def add_buffer_probe(gst, camera, callback):
    """Pass each buffer that leaves the source to `callback`, which returns True to drop it."""
    pad = camera._pipeline.get_by_name("source").get_static_pad("src")
    probe_results = (gst.PadProbeReturn.OK, gst.PadProbeReturn.DROP)
    pad.add_probe(gst.PadProbeType.BUFFER, lambda _, info: probe_results[bool(callback(info.get_buffer()))])


def read_frames_until(camera, sequence):
    frames = [wait_for_frame(camera)]
    while frames[-1].sequence < sequence:
        frames.append(wait_for_frame(camera))
    return frames


@pytest.mark.parametrize(("pixel_format", "stride_bytes"), [("NV12", 324), ("GREY", 324), ("YUYV", 644), ("BGR", 968)])
def test_padded_rows_are_read_without_copying(pixel_format, stride_bytes):
    def inspect_frame(frame):
        return frame.buffer.strides[0], frame.buffer.flags.writeable, frame.get_luma().copy()

    with open_camera(
        create_config(f"{LIVE_SOURCE} pattern=checkers-8", width_px=322, pixel_format=pixel_format)
    ) as camera:
        stride, writeable, luma = wait_for_frame(camera, inspect_frame)
    rows, columns = np.mgrid[:180, :322] // 8
    assert (stride, writeable) == (stride_bytes, False)
    assert np.array_equal(luma > luma.mean(), (rows + columns) % 2 == 1)


def test_frame_is_a_view_of_the_source_buffer(gst):
    addresses = set()

    def record_address(buffer):
        with buffer.map(gst.MapFlags.READ) as mapped:
            addresses.add(np.frombuffer(memoryview(mapped.data), np.uint8).ctypes.data)

    with open_camera(create_config()) as camera:
        add_buffer_probe(gst, camera, record_address)
        read_frames_until(camera, camera._sequence + 3)
        assert wait_for_frame(camera, lambda frame: frame.buffer.ctypes.data) in addresses


@pytest.mark.parametrize(("colorimetry", "limited"), [("bt601", True), ("1:4:0:0", False)])
def test_colour_range_comes_from_the_caps(colorimetry, limited):
    pipeline = (
        f"{LIVE_SOURCE} pattern=white ! video/x-raw,format=RGB ! videoconvert ! video/x-raw,colorimetry={colorimetry}"
    )
    with open_camera(create_config(pipeline + " ! identity")) as camera:
        raw, luma = wait_for_frame(camera, lambda frame: (int(frame.buffer[0, 0]), int(frame.get_luma()[0, 0])))
    assert camera.limited_range == limited
    assert (raw, luma) == pytest.approx((235 if limited else 255, 255), abs=1)


def test_video_meta_overrides_the_default_layout(gst):
    video = gstreamer.load_gstreamer()[2]
    image = np.random.default_rng(0).integers(0, 256, (270, 320), np.uint8)

    def push_buffer(camera, chroma_offset):
        buffer = gst.Buffer.new_wrapped(bytes(64) + np.pad(image, ((0, 8), (0, 192))).tobytes())
        layout = (2, [64, chroma_offset, 0, 0], [512, 512, 0, 0])
        video.buffer_add_video_meta_full(buffer, video.VideoFrameFlags.NONE, video.VideoFormat.NV12, 320, 180, *layout)
        camera._pipeline.get_by_name("source").emit("push-buffer", buffer)

    caps = "video/x-raw,format=NV12,width=320,height=180,framerate=1/1"
    pipeline = f"appsrc name=source is-live=true format=time caps={caps}"
    with open_camera(create_config(pipeline, fps=1, trigger={"pin": 33})) as camera:
        push_buffer(camera, 64 + 512 * 180)
        assert np.array_equal(wait_for_frame(camera, lambda frame: frame.buffer.copy()), image)
        push_buffer(camera, 64 + 512 * 184)
        with pytest.raises(InputError, match="contiguous luma and chroma"):
            wait_for_frame(camera)


def test_frames_skipped_during_a_consumer_pause_are_not_counted_as_dropped():
    with open_camera(create_config()) as camera:
        before = wait_for_frame(camera)
        time.sleep(0.6)
        after = wait_for_frame(camera)
        assert camera.has_trusted_timestamps
        assert camera.dropped_frames == 0
    assert after.sequence - before.sequence >= 10
    assert after.exposed_at_s - before.exposed_at_s == pytest.approx((after.sequence - before.sequence) / 30, abs=1e-4)


def test_frames_dropped_upstream_are_counted(gst):
    dropped_offsets = []
    with open_camera(create_config(fps=60)) as camera:
        add_buffer_probe(
            gst,
            camera,
            lambda buffer: len(dropped_offsets) < 5 and buffer.offset % 3 and not dropped_offsets.append(buffer.offset),
        )
        while len(dropped_offsets) < 5:
            wait_for_frame(camera)
        frames = read_frames_until(camera, dropped_offsets[-1] + 2)
        assert camera.dropped_frames == 5
    assert all(earlier.sequence < later.sequence for earlier, later in pairwise(frames))


def test_retained_view_stays_valid_after_close():
    with open_camera(create_config(f"{LIVE_SOURCE} pattern=snow")) as camera:
        view, copy = wait_for_frame(camera, lambda frame: (frame.buffer[5:], frame.buffer[5:].copy()))
        read_frames_until(camera, camera._sequence + 5)
    del camera
    gc.collect()
    assert np.array_equal(view, copy)


def test_buffers_return_to_their_pool():
    with open_camera(create_config(fps=200)) as camera:
        addresses = {wait_for_frame(camera, lambda frame: frame.buffer.ctypes.data) for _ in range(60)}
    assert len(addresses) <= 6


@pytest.mark.parametrize(("failure", "message"), [("eos-after", "stream has ended"), ("error-after", "link: Failed")])
def test_end_of_stream_or_error_is_a_fault_and_the_camera_reopens(gst, failure, message):
    failing_config = create_config(
        f"{LIVE_SOURCE} ! identity name=link {failure}=4", trigger={"pin": 33}
    )  # with a trigger, opening does not wait
    with pytest.raises(MachineFault, match=message), open_camera(failing_config) as camera:
        read_frames_until(camera, 100)
    assert camera._pipeline.get_state(0).state == gst.State.NULL
    with open_camera(create_config()) as camera:
        assert wait_for_frame(camera)


@pytest.mark.parametrize(
    ("pipeline", "error_type", "message"),
    [
        ("nosuchsrc", InputError, 'no element "nosuchsrc"'),
        (f"{LIVE_SOURCE} colour=red", InputError, 'no property "colour"'),
        ("videotestsrc", InputError, "not live"),
        (f"{LIVE_SOURCE} ! video/x-raw,width=640 ! identity", InputError, "320x180 at 30 fps in NV12"),
        (f"{LIVE_SOURCE} ! video/x-raw,framerate=15/1", InputError, "320x180 at 30 fps in NV12"),
        ("filesrc location=/no/such/file", MachineFault, "not found"),
    ],
)
def test_unusable_pipeline_is_refused(pipeline, error_type, message):
    with pytest.raises(error_type, match=message), open_camera(create_config(pipeline)):
        pass


@pytest.mark.parametrize("ending", ["video/x-raw,framerate=30000/1001", "video/x-raw, format=NV12 !", "queue\n"])
def test_pipeline_accepts_common_endings(ending):
    with open_camera(create_config(f"{LIVE_SOURCE} ! {ending}")) as camera:
        assert wait_for_frame(camera)


@pytest.fixture
def argus(gst, monkeypatch):
    """Register test doubles under NVIDIA's element names, with the properties that nvarguscamerasrc declares."""
    from gi.repository import GObject

    monkeypatch.setattr(gstreamer, "ARGUS_MEMORY", "video/x-raw")
    if factory := gst.ElementFactory.find("nvarguscamerasrc"):
        if factory.get_plugin():
            pytest.skip("the real nvarguscamerasrc is installed, and these tests would start its camera")
        return

    def wrap_pipeline(element, description):
        inner = gst.parse_launch(description)
        element.add(inner)
        for pad in inner.pads:
            element.add_pad(gst.GhostPad.new(pad.get_name(), pad))

    def make_range_property(name, minimum, maximum):
        """As in gstnvarguscamerasrc.cpp, an invalid range raises no error and leaves the previous value."""

        def set_range(element, text):
            bounds = [float(token) for token in text.split()]
            if len(bounds) == 2 and bounds[0] >= minimum and bounds[1] <= maximum:
                setattr(element, f"_{name}", text)

        return GObject.Property(lambda element: getattr(element, f"_{name}", None), set_range, type=str)

    class Source(gst.Bin):
        __gstmetadata__ = ("Argus", "Source", "A test double", "Edge Grader")
        sensor_id = GObject.Property(type=int, minimum=0, maximum=255)
        saturation = GObject.Property(type=float, minimum=0, maximum=2, default=1)
        awblock = GObject.Property(type=bool, default=False)
        aeregion = GObject.Property(type=str)
        exposuretimerange = make_range_property("exposure", 34_000, 358_733_000)
        gainrange = make_range_property("gain", 1, 16)
        ispdigitalgainrange = make_range_property("digital_gain", 1, 256)

        def __init__(self):
            super().__init__()
            wrap_pipeline(self, LIVE_SOURCE)

    class Converter(gst.Bin):
        __gstmetadata__ = ("Converter", "Filter", "A test double", "Edge Grader")

        def __init__(self):
            super().__init__()
            wrap_pipeline(self, "videoconvert")

    gst.Element.register(None, "nvarguscamerasrc", 0, Source)
    gst.Element.register(None, "nvvidconv", 0, Converter)


def test_argus_pipeline_locks_exposure_and_gain(argus):
    controls = {"AWBLock": "true", "saturation": "0.5", "aeregion": ["0", "0", "9", "9", "1"]}
    with open_camera(
        create_camera_config("gstreamer", device="1", exposure_ms=1.5, gain=4, controls=controls)
    ) as camera:
        source = camera._pipeline.get_by_name("edge_source").props
        assert wait_for_frame(camera).pixel_format == "NV12"
        assert (source.sensor_id, source.awblock, source.saturation, source.aeregion) == (1, True, 0.5, "0 0 9 9 1")
        ranges = (source.exposuretimerange, source.gainrange, source.ispdigitalgainrange)
        assert ranges == ("1500000 1500000", "4.0 4.0", "1 1")


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"saturation": 5}, "set saturation to 5"),
        ({"saturation": "0,5"}, "set saturation to 0,5"),
        ({"awblock": "off"}, "set awblock to off"),
        ({"focus": 1}, "not one of its controls"),
        ({"sensor_id": 1}, "already follows"),
    ],
)
def test_control_that_argus_would_ignore_is_refused(argus, controls, message):
    with pytest.raises(InputError, match=message), open_camera(create_camera_config("gstreamer", controls=controls)):
        pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gain": 20}, "set gainrange to 20.0 20.0. Use a gain"),
        ({"exposure_ms": 0.02}, "set exposuretimerange to 20000 20000. Use an exposure_ms"),
        ({"controls": {"gainrange": [1, 20]}}, "set gainrange to 1 20"),
        ({"controls": {"ispdigitalgainrange": 4}}, "a minimum and a maximum"),
    ],
)
def test_range_that_argus_rejects_is_refused(argus, options, message):
    with pytest.raises(InputError, match=message), open_camera(create_camera_config("gstreamer", **options)):
        pass
