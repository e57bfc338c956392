"""An MJPEG server on loopback, with the variations of real cameras."""

import base64
import hashlib
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

STANDARD_HEADER = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %(length)d\r\n\r\n"


def encode_jpeg(image):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def is_authorized(header, credentials, scheme):
    if scheme == "Basic":
        return header == f"Basic {base64.b64encode(credentials.encode()).decode()}"

    def digest(text):
        return hashlib.md5(text.encode()).hexdigest()

    return digest(f"{digest(credentials.replace(':', ':camera:', 1))}:n:{digest('GET:/video')}") in header


@contextmanager
def serve_mjpeg(
    jpegs, *, part_header=STANDARD_HEADER, credentials=None, scheme="Basic", ending="close", is_chunked=False
):
    """Yield `host:port`. `jpegs` is an iterable, which may block. `ending` is close, boundary, reset or hold."""
    is_finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if is_chunked else "HTTP/1.0"

        def do_GET(self):
            if credentials and not is_authorized(self.headers.get("Authorization", ""), credentials, scheme):
                self.send_response(401)
                self.send_header("WWW-Authenticate", f'{scheme} realm="camera", nonce="n"')
                self.send_header("Content-Length", "0")
                self.end_headers()
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            if is_chunked:
                self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.close_connection = True
            with suppress(ConnectionError):
                for jpeg in jpegs:
                    self.send_bytes(part_header % {b"length": len(jpeg)} + jpeg + b"\r\n")
                if ending == "boundary":
                    self.send_bytes(b"--frame--\r\n")
                elif ending == "reset":
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    self.rfile.close()
                    self.connection.close()
                elif ending == "hold":
                    is_finished.wait()

        def send_bytes(self, data):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data) if is_chunked else data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            is_finished.set()
            server.shutdown()
