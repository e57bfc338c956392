"""GStreamer's RTSP server on loopback, in a process of its own so that a test can kill or pause it.

It sends H.264 from PyAV's encoder, which spares CI GStreamer's own. Run it as a script, or use `serve_rtsp`.
"""

import subprocess
import sys
from contextlib import contextmanager
from itertools import count

CREDENTIALS = "admin:hunter2"
FPS = 25
WIDTH_PX, HEIGHT_PX = 160, 96
BIT_COUNT = 16  # of the capture time in centiseconds, drawn as vertical bars


@contextmanager
def serve_rtsp(scene="clock", port=0):
    """Yield the server's process and port. `scene` is clock or still."""
    command = [sys.executable, __file__, scene, str(port)]
    # In a session of its own, because a stopped process can make the kernel send SIGHUP to its whole group.
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            yield process, int(process.stdout.readline())
        finally:
            process.kill()


def read_capture_age_s(luma, now_s):
    """Return how long before `now_s` the frame of a clock scene was captured."""
    bits = luma[HEIGHT_PX // 2, 5 :: WIDTH_PX // BIT_COUNT] > 128
    age_cs = (100 * now_s - sum(int(bit) << index for index, bit in enumerate(bits)) + 1000) % 2**BIT_COUNT - 1000
    return age_cs / 100


def _send_frames(source, scene, gst):
    import time
    from fractions import Fraction

    import av
    import numpy as np

    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = WIDTH_PX, HEIGHT_PX, "yuv420p"
    encoder.time_base, encoder.gop_size = Fraction(1, FPS), 10
    encoder.options = {"tune": "zerolatency", "preset": "ultrafast", "qp": "20"}
    start_s = time.monotonic()
    for index in count():
        time_s = start_s + index / FPS
        time.sleep(max(time_s - time.monotonic(), 0))
        code = round(100 * time_s) if scene == "clock" else 0x5A5A
        bars = (40 + 160 * (code >> np.arange(BIT_COUNT) & 1)).astype(np.uint8).repeat(WIDTH_PX // BIT_COUNT)
        frame = av.VideoFrame.from_ndarray(np.tile(bars, (HEIGHT_PX, 1)), "gray").reformat(format="yuv420p")
        frame.pts = index
        for packet in encoder.encode(frame):
            buffer = gst.Buffer.new_wrapped(bytes(packet))
            buffer.pts = buffer.dts = index * gst.SECOND // FPS
            if source.emit("push-buffer", buffer) != gst.FlowReturn.OK and index > FPS:
                return


def _run_server(scene, port):
    from threading import Thread

    import av  # noqa: F401 - imported before a client waits for it
    import gi

    gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
    from gi.repository import GLib, Gst, GstRtspServer

    def start_sending(_factory, media):
        Thread(target=_send_frames, args=(media.get_element().get_by_name("source"), scene, Gst), daemon=True).start()

    Gst.init(None)
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(
        "appsrc name=source is-live=true format=time caps=video/x-h264,stream-format=byte-stream,alignment=au "
        "! rtph264pay name=pay0 pt=96"
    )
    factory.connect("media-configure", start_sending)
    permissions = GstRtspServer.RTSPPermissions()
    for permission in ("media.factory.access", "media.factory.construct"):
        permissions.add_permission_for_role("viewer", permission, True)
    factory.set_permissions(permissions)
    token = GstRtspServer.RTSPToken()
    token.set_string("media.factory.role", "viewer")
    auth = GstRtspServer.RTSPAuth()
    auth.add_basic(auth.make_basic(*CREDENTIALS.split(":")), token)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    server.set_auth(auth)
    server.get_mount_points().add_factory("/live", factory)
    server.attach(None)
    print(server.get_bound_port(), flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    _run_server(*sys.argv[1:])
