"""The machine's state machine. The first fault latches, a reset only clears it, and motion requires a start command."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Literal

from edge.config.schema import SafetyConfig
from edge.control.state import MachineState
from edge.core.errors import MachineFault
from edge.hardware.pins import DigitalInput, Pins

InterlockCommand = Literal["start", "stop", "reset"]
StateObserver = Callable[[float, MachineState, BaseException | None], None]
MIN_PRESS_S = 0.03
MAX_PRESS_S = 5.0
MAX_PENDING_COMMANDS = 16


class Button:
    """A push button that triggers on release, so that a spike, a jammed button or a short circuit starts nothing."""

    def __init__(self, contact: DigitalInput) -> None:
        self._contact = contact
        self._has_been_open = False
        self._pressed_s: float | None = None

    def poll_release(self, now_s: float) -> bool:
        """Return True once, when a press of `MIN_PRESS_S` to `MAX_PRESS_S` ends."""
        if self._contact.is_active:
            if self._has_been_open and self._pressed_s is None:
                self._pressed_s = now_s
            return False
        pressed_s = self._pressed_s
        self._pressed_s = None
        self._has_been_open = True
        return pressed_s is not None and MIN_PRESS_S <= now_s - pressed_s <= MAX_PRESS_S


class Interlock:
    """Owns the machine state and the latched fault.

    `submit_request` and `latch_fault` are thread-safe. Only the control thread calls `step`, which alone changes
    `state`.
    """

    def __init__(self, config: SafetyConfig, pins: Pins, log_event: Callable[..., None]) -> None:
        self._log_event = log_event
        self._estop, self._stop, start = (
            pins.inputs.get(pin or 0) for pin in (config.estop_pin, config.stop_pin, config.start_pin)
        )
        self._start = Button(start) if start else None
        self._commands: deque[tuple[InterlockCommand, str]] = deque()
        self._fault_lock = threading.Lock()
        self.state = MachineState.STOPPED
        self.fault: BaseException | None = None
        self.is_stop_pressed = False  # also true if the stop button's wire is open
        self._acknowledged_fault: BaseException | None = None
        self._state_observer: StateObserver | None = None

    @property
    def acknowledged_fault(self) -> BaseException | None:
        return self._acknowledged_fault

    @property
    def has_pending_commands(self) -> bool:
        return bool(self._commands)

    def set_state_observer(self, observer: StateObserver) -> None:
        """Call `observer(now_s, state, fault)` on every transition, in order. Set it before the control loop runs.

        It runs on the control thread, or on the thread that latches a fault, so it must not block.
        """
        self._state_observer = observer

    def submit_request(self, command: InterlockCommand, by: str) -> None:
        """Queue `command` for the next tick, which discards it if the current state does not allow it."""
        if command == "stop" or len(self._commands) < MAX_PENDING_COMMANDS:
            self._commands.append((command, by))

    def latch_fault(self, now_s: float, fault: BaseException) -> None:
        """Latch and log `fault` unless one is already latched: later faults are usually consequences of the first."""
        with self._fault_lock:
            if self.fault is None:
                self.fault = fault
                self.log_fault(now_s, fault)

    def acknowledge_fault(self, fault: BaseException) -> None:
        """Allow `fault` to be reset. Called by the vision thread once it has flushed its tracks for that fault."""
        self._acknowledged_fault = fault

    def log_fault(self, now_s: float, fault: BaseException) -> None:
        name = fault.name if isinstance(fault, MachineFault) else "bug"
        self._log_event(now_s, "fault", name=name, message=str(fault) or repr(fault))
        if self._state_observer:
            self._state_observer(now_s, MachineState.FAULT, fault)

    def step(self, now_s: float, *, is_moving: bool, can_reset: bool) -> None:
        """Read the buttons and apply the pending commands. Raise MachineFault if the e-stop circuit is open."""
        is_estop_open = bool(self._estop and self._estop.is_active)
        if self.fault:
            self.state = MachineState.FAULT
        elif is_estop_open:
            raise MachineFault(
                "The emergency stop is pressed, or its wire is open. Release it, then reset and start.", "estop"
            )
        self.is_stop_pressed = is_stop_open = bool(self._stop and self._stop.is_active)
        if self._start and self._start.poll_release(now_s):
            self.submit_request("reset" if self.state is MachineState.FAULT else "start", "button")
        if is_stop_open:
            self.submit_request("stop", "button")
        while self._commands:
            command, by = self._commands[0]
            previous_state = self.state
            if command == "start" and self.state in (MachineState.STOPPED, MachineState.STOPPING) and not is_stop_open:
                self._change_state(now_s, MachineState.RUNNING)
            elif command == "stop" and self.state is MachineState.RUNNING:
                self._change_state(now_s, MachineState.STOPPING)
            elif command == "reset" and self.state is MachineState.FAULT and can_reset and not is_estop_open:
                self._change_state(now_s, MachineState.STOPPED)
            if self.state is not previous_state:
                self._log_event(now_s, command, by=by)
            self._commands.popleft()  # removed last, so that a command is always either pending or applied
        if self.state is MachineState.STOPPING and not is_moving:
            self._change_state(now_s, MachineState.STOPPED)

    def _change_state(self, now_s: float, state: MachineState) -> None:
        """Enter `state`. Leaving FAULT clears the fault. The lock orders the notification with `latch_fault`'s."""
        with self._fault_lock:
            was_faulted = self.state is MachineState.FAULT
            self.state = state
            if was_faulted:
                self.fault = None
            if self._state_observer and self.fault is None:
                self._state_observer(now_s, state, None)
