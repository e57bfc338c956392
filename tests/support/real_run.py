"""`edge run` on a simulated plant that is declared to be real hardware. As a script, it runs the `edge` command."""

import time
from contextlib import contextmanager
from dataclasses import replace

from edge.runtime import factory
from edge.sim import run as sim


@contextmanager
def open_test_hardware(config):
    with sim.connect_plant(sim.make_plant(config, 60, lead_in=False), realtime=False) as hardware:
        yield replace(hardware, is_simulated=False)


if __name__ == "__main__":
    from edge.runtime.line import Line
    from edge.tools.cli.main import main

    def wait_in_real_time(line, duration_s, wait=Line.wait):
        time.sleep(duration_s)
        return wait(line, duration_s)

    factory.open_hardware = open_test_hardware
    Line.wait = wait_in_real_time
    main()
