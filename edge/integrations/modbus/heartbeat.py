"""The heartbeats between the line and a PLC."""

from math import inf

from edge.control.state import MachineState
from edge.core.errors import MachineFault
from edge.integrations.modbus.words import MAX_WORD
from edge.runtime.line import Line

CHECK_INTERVAL_S = 0.05
COUNTS_PER_S = 10


class Heartbeat:
    """One of the line's tasks, so that the timeout applies even if the server's thread has failed."""

    def __init__(self, line: Line, timeout_ms: float | None) -> None:
        self._line = line
        self._timeout_s = timeout_ms / 1000 if timeout_ms else inf
        self._created_s = self._changed_s = self._idle_s = line.clock()
        self.line_value = 0
        self.plc_value = 0

    def record_plc_value(self, value: int) -> None:
        """Only a changed value counts: a PLC's communication module may keep writing after its program has stopped."""
        if value != self.plc_value:
            self.plc_value = value
            self._changed_s = self._line.clock()

    def step(self, now_s: float) -> float:
        self.line_value = int(COUNTS_PER_S * (now_s - self._created_s)) & MAX_WORD
        if self._line.interlock.state is not MachineState.RUNNING or self._line.fault:
            self._idle_s = now_s
        elif now_s - max(self._changed_s, self._idle_s) > self._timeout_s:
            raise MachineFault(
                f"The PLC has not changed its heartbeat register for {1000 * self._timeout_s:g} ms "
                "(modbus.heartbeat_timeout_ms). Check the PLC, its cable and modbus.clients.",
                "plc_heartbeat",
            )
        return now_s + CHECK_INTERVAL_S
