"""The kernel's virtual webcam. Its controls, named as v4l2-ctl names them, inject faults."""

import subprocess
from contextlib import closing
from pathlib import Path

from edge.sources.drivers.v4l2_device import V4l2Controls, V4l2Device


class Vivid:
    path = "/dev/video0"

    def __init__(self):
        self.load()

    def load(self, *options):
        self.unload()
        default_options = ("n_devs=1", "node_types=0x1", "num_inputs=1", "input_types=0")
        subprocess.run(["busybox", "insmod", "/run/vivid.ko", *default_options, *options], check=True)

    def unload(self):
        """Unload the module. Fails if the camera is still open or mapped."""
        if Path("/sys/module/vivid").exists():
            subprocess.run(["busybox", "rmmod", "vivid"], check=True)

    def get_control(self, name):
        with closing(V4l2Device(self.path)) as device:
            return V4l2Controls(device).get_value(name)

    def set_controls(self, **values):
        with closing(V4l2Device(self.path)) as device:
            controls = V4l2Controls(device)
            for name, value in values.items():
                controls.set_value(name, value)

    def unplug(self):
        """Disconnect the camera. It reappears when its last user has closed it."""
        self.set_controls(disconnect=1)
