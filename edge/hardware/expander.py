"""Outputs on an I2C GPIO expander, through the kernel's gpiochip driver.

A write blocks for the whole I2C transfer, and for about a second on a hung bus. A thread per chip therefore does the
writing, so that neither another valve's edge nor the e-stop waits for the bus. Many kernels' drivers do not report a
failed write, so the levels are read back.
"""

import threading
import time
from collections.abc import Sequence
from math import inf
from pathlib import Path
from statistics import median
from typing import NamedTuple

import gpiod
from gpiod.line import Direction, Value

from edge.core.clock import set_realtime_priority
from edge.core.errors import MachineFault
from edge.hardware.wire import Wire

I2C_DEVICES_DIRECTORY = Path("/sys/bus/i2c/devices")
READ_BACK_DELAY_S = 0.004  # after a write, so that the edges of adjacent lanes do not queue behind the read
POLL_INTERVAL_S = 0.05  # between read-backs while idle, and between retries after a failure
TRANSFER_TIMEOUT_S = 0.1
CLOSE_TIMEOUT_S = 2.0
MEASURED_WRITE_COUNT = 21


class _Output(NamedTuple):
    expander: "GpiodExpander"
    offset: int

    def on(self) -> None:
        self.expander.switch_line(self.offset, is_on=True)

    def off(self) -> None:
        self.expander.switch_line(self.offset, is_on=False)


class GpiodExpander:
    """An `ExpanderPort`. After a failure it switches every line off, and retries until the read-back confirms that."""

    def __init__(self, device_name: str, wires: Sequence[Wire], consumer: str) -> None:
        self._device_name = device_name
        offsets = {wire: wire.expander_line.offset for wire in wires if wire.expander_line}
        self.outputs = {wire.pin: _Output(self, offset) for wire, offset in offsets.items()}
        self._offsets = list(offsets.values())
        chip = next((I2C_DEVICES_DIRECTORY / device_name).glob("gpiochip*"), None)
        if chip is None:
            raise MachineFault(
                f"I2C expander {device_name} has no GPIO chip in {I2C_DEVICES_DIRECTORY}. Check its bus, address and "
                "power, and load its kernel driver as docs/bring-up.md shows.",
                "expander",
            )
        settings = {
            offset: gpiod.LineSettings(Direction.OUTPUT, active_low=wire.active_low, output_value=Value.INACTIVE)
            for wire, offset in offsets.items()
        }
        try:
            self._request = gpiod.request_lines(f"/dev/{chip.name}", dict(settings.items()), consumer)
        except (OSError, ValueError) as error:  # ValueError: the chip has fewer lines
            raise self._create_fault(f"cannot be claimed ({error})") from error
        self._condition = threading.Condition()
        self._requested: frozenset[int] = frozenset()  # the offsets that should be on
        self._written: frozenset[int] = frozenset()  # those of the latest write, which may be in progress
        self._failure: str | None = None  # not yet taken
        self._is_healthy = True
        self._is_closing = False
        self._transfer_started_s = inf
        self._thread = threading.Thread(target=self._run_transfers, name=f"expander {device_name}", daemon=True)
        self._thread.start()
        set_realtime_priority(self._thread)

    def switch_line(self, offset: int, *, is_on: bool) -> None:
        with self._condition:
            if is_on and (self._failure or not self._is_healthy):
                return
            if not is_on and offset in self._requested - self._written:
                self._failure = self._failure or "was too slow to start a pulse before its end"
            self._requested = self._requested | {offset} if is_on else self._requested - {offset}
            self._condition.notify()

    def take_fault(self) -> MachineFault | None:
        with self._condition:
            failure, self._failure = self._failure, None
            if time.monotonic() - self._transfer_started_s > TRANSFER_TIMEOUT_S:
                failure = f"has blocked a transfer for over {1000 * TRANSFER_TIMEOUT_S:g} ms"
            elif not self._is_healthy:
                failure = failure or "still does not confirm that its outputs are off"
        return self._create_fault(failure) if failure else None

    def measure_write_s(self) -> float:
        """Time reads, which take at least as long as writes: a driver skips a write that changes no level."""
        durations_s = []
        for _ in range(MEASURED_WRITE_COUNT):
            started_s = time.monotonic()
            try:
                self._verify_levels(frozenset())
            except OSError as error:
                raise self._create_fault(f"failed ({error})") from error
            durations_s.append(time.monotonic() - started_s)
        return median(durations_s)

    def close(self) -> None:
        with self._condition:
            self._requested = frozenset()
            self._is_closing = True
            self._condition.notify()
        self._thread.join(CLOSE_TIMEOUT_S)
        if self._thread.is_alive() or not self._is_healthy:
            raise self._create_fault("did not confirm that its outputs are off")

    def _run_transfers(self) -> None:
        """Write all pending changes in one call, and read the levels back whenever none is pending."""
        is_closing, timeout_s = False, POLL_INTERVAL_S
        while not is_closing:
            with self._condition:
                has_change = self._condition.wait_for(
                    lambda: self._requested != self._written or self._is_closing, timeout_s
                )
                on_offsets = self._written = self._requested
                is_closing = self._is_closing
                self._transfer_started_s = time.monotonic()
            try:
                if has_change or not self._is_healthy:
                    self._request.set_values(dict(zip(self._offsets, self._list_values(on_offsets), strict=True)))
                if is_closing or not has_change:
                    self._verify_levels(on_offsets)
                    self._is_healthy = True
                timeout_s = READ_BACK_DELAY_S if has_change else POLL_INTERVAL_S
            except OSError as error:
                timeout_s = 0 if self._is_healthy else POLL_INTERVAL_S
                with self._condition:
                    self._failure = f"failed ({error})"
                    self._is_healthy = False
                    self._requested = self._written = frozenset()
            self._transfer_started_s = inf
        self._request.release()

    def _list_values(self, on_offsets: frozenset[int]) -> list[Value]:
        return [Value.ACTIVE if offset in on_offsets else Value.INACTIVE for offset in self._offsets]

    def _verify_levels(self, on_offsets: frozenset[int]) -> None:
        actual_values = self._request.get_values(list(self._offsets))
        for offset, actual, expected in zip(self._offsets, actual_values, self._list_values(on_offsets), strict=True):
            if actual is not expected:
                raise OSError(f"line {offset} reads back as {'on' if actual is Value.ACTIVE else 'off'}")

    def _create_fault(self, failure: str) -> MachineFault:
        return MachineFault(
            f"I2C expander {self._device_name} {failure}. Check its power, cable and pull-ups, and the kernel's log "
            "with dmesg. If it lost power, reboot.",
            "expander",
        )
