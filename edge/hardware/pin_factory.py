"""A gpiozero pin factory for the kernel's GPIO character device. gpiozero's own factories support only the Pi."""

import errno
import fcntl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gpiod
from gpiod.line import Bias, Direction, Value
from gpiod.line import Edge as Detect
from gpiozero import BoardInfo, Factory, HeaderInfo, Pin, PinInfo, PinInvalidPin

from edge.core.errors import InputError, MachineFault
from edge.hardware.boards import Board
from edge.hardware.expander import GpiodExpander
from edge.hardware.jetpack import read_jetson_release
from edge.hardware.pins import EDGE_BUFFER_SIZE, Edge
from edge.hardware.pwm import SysfsPwm
from edge.hardware.pwm_clock import PI_CLOCK, TEGRA_DUTY_STEPS, PwmClock, measure_tegra_clock
from edge.hardware.wire import Wire

CONSUMER = "edge-grader"
_BIASES = {"up": Bias.PULL_UP, "down": Bias.PULL_DOWN, "floating": Bias.DISABLED}
_GROUP_REMEDY = "Add this user to the gpio group, and log in again."


class BoardBusy(InputError):
    """Another Edge Grader process holds the board's lock."""


class GpiodFactory(Factory):  # type: ignore[misc]
    """Creates pins named by header position, such as BOARD11.

    A lock allows one open factory per board, because sysfs PWM has no owner. An output line stays requested from its
    first use until the factory closes, so no other program can take it and the kernel cannot disconnect it in between.
    """

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self._pins = dict[int, GpiodPin]()
        pins = {
            pin: PinInfo(pin, f"BOARD{pin}", frozenset({f"BOARD{pin}"}), "", (pin + 1) // 2, 2 - pin % 2, frozenset())
            for pin in board.lines
        }
        empty_info = BoardInfo(*[None] * len(BoardInfo._fields))
        self._board_info = empty_info._replace(model=board.title, headers={"J8": HeaderInfo("J8", 20, 2, pins)})
        self.chip_paths = _find_chips(board)
        self.jetson_release = read_jetson_release() if board.is_tegra else None
        with ExitStack() as stack:
            lock = stack.enter_context(self.chip_paths[min(self.chip_paths)].open("rb", buffering=0))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # released by the kernel on any exit
            except BlockingIOError:
                raise BoardBusy(
                    "Edge Grader is already running on this board. Stop it first: press Ctrl-C in its terminal, "
                    "or run: sudo systemctl stop edge-grader"
                ) from None
            self._unlock = stack.pop_all().close

    def pin(self, name: str) -> "GpiodPin":
        for _, info in self.board_info.find_pin(name):
            return self._pins.setdefault(info.number, GpiodPin(self, info))
        raise PinInvalidPin(f"{name} is not a GPIO of a {self.board.title}")

    def open_expander(self, device_name: str, wires: Sequence[Wire]) -> GpiodExpander:
        return GpiodExpander(device_name, wires, CONSUMER)

    def close(self) -> None:
        for pin in self._pins.values():
            pin.close()
            pin.release_line()
        self._unlock()

    def ticks(self) -> float:
        return time.monotonic()

    def ticks_diff(self, later: float, earlier: float) -> float:
        return later - earlier

    def _get_board_info(self) -> Any:
        return self._board_info


def _find_chips(board: Board) -> dict[str, Path]:
    """Return the device path of each of the board's GPIO chips, by label."""
    paths_by_label = {}
    was_denied = False
    for path in sorted(Path("/dev").glob("gpiochip*")):
        try:
            with gpiod.Chip(str(path)) as chip:
                paths_by_label[chip.get_info().label] = path
        except PermissionError:
            was_denied = True
    required_labels = {line.chip_label for line in board.lines.values()}
    if missing := sorted(required_labels - paths_by_label.keys()):
        if was_denied:
            raise InputError(f"This user may not open the GPIO chips in /dev. {_GROUP_REMEDY}")
        raise InputError(
            f"This is not a {board.title}: it has no GPIO chip {missing[0]} "
            f"(found: {', '.join(paths_by_label) or 'none'}). "
            "Check `board` in the config. To try a config without its board, use `edge simulate`."
        )
    return {label: paths_by_label[label] for label in required_labels}


class GpiodPin(Pin):  # type: ignore[misc]
    """A header pin whose line is requested lazily, so that an output is requested once, with its initial level.

    A pin with a frequency is hardware PWM and never a GPIO line: requesting the line would take the pad from the PWM.
    """

    def __init__(self, factory: GpiodFactory, info: Any) -> None:
        self._factory = factory
        self._info = info
        self._line = factory.board.lines[info.number]
        self._request: gpiod.LineRequest | None = None
        self._pwm: SysfsPwm | None = None
        self._function = "input"
        self._pull = "floating"
        self._edges = "none"
        self._level: float | None = None
        self._period_ns = 0
        self._pwm_clock = None if factory.board.is_tegra else PI_CLOCK

    def __repr__(self) -> str:
        return f"header pin {self._info.number}"

    def close(self) -> None:
        """Close the pin. An output line stays requested, at its last level."""
        if self._function != "output":
            self.release_line()
        if self._pwm:
            self._pwm.close()
        self._pwm = self._level = None
        self._edges = "none"

    def release_line(self) -> None:
        """Release the line. An output stays driven at its last level; reconfigured as an input, it would float."""
        if self._request:
            self._request.release()
        self._request = None

    def get_pwm_clock(self) -> PwmClock:
        """Return the controller's clock.

        On a Tegra the first call changes the period to measure the clock, so the duty must be 0 or 1.
        """
        if self._pwm_clock is None:
            assert self._pwm and self._level in (0, 1)
            with self._translate_os_errors():
                self._pwm_clock = measure_tegra_clock(partial(self._pwm.try_set, duty=self._level))
                self._pwm.set_waveform(self._period_ns, self._level)
        if self._pwm_clock is None:
            raise MachineFault(
                f"Cannot determine the PWM frequency of {self!r}: its controller's clock is under 1.05 MHz. "
                "Assign it a faster parent clock in the device tree, and reboot.",
                "pwm",
            )
        return self._pwm_clock

    def read_edges(self) -> list[Edge]:
        """Return the edges since the last call. On overflow the kernel drops the oldest, but still counts them."""
        with self._translate_os_errors():
            request = self._get_input_request()
            events = request.read_edge_events(EDGE_BUFFER_SIZE) if request.wait_edge_events(0) else []
        return [
            Edge(event.line_seqno, event.timestamp_ns / 1e9, event.event_type is event.Type.RISING_EDGE)
            for event in events
        ]

    def _get_info(self) -> Any:
        return self._info

    def _get_function(self) -> str:
        return self._function

    def _set_function(self, value: str) -> None:
        if value != self._function:
            self.release_line()
        self._function = value

    def _get_pull(self) -> str:
        return self._pull

    def _set_pull(self, value: str) -> None:
        self._pull = value

    def _get_edges(self) -> str:
        return self._edges

    def _set_edges(self, value: str) -> None:
        self._edges = value

    def _get_state(self) -> float | None:
        if self._function == "output":
            return self._level
        with self._translate_os_errors():
            return self._get_input_request().get_values()[0] is Value.ACTIVE

    def _set_state(self, value: float) -> None:
        level = Value.ACTIVE if value else Value.INACTIVE
        with self._translate_os_errors():
            if self._pwm:
                self._pwm.set_waveform(self._period_ns, value)
            elif self._request:
                self._request.set_value(self._line.offset, level)
            else:
                if self._factory.jetson_release:
                    self._factory.jetson_release.check_output_retention()
                self._request_line(gpiod.LineSettings(direction=Direction.OUTPUT, output_value=level))
        self._level = value

    def _get_frequency(self) -> float | None:
        return 1e9 / self._period_ns if self._pwm else None

    def _set_frequency(self, value: float | None) -> None:
        if value is None:
            return
        board = self._factory.board
        if self._pwm is None:
            self.release_line()
            with self._translate_os_errors():
                try:
                    self._pwm = SysfsPwm(
                        board.pwm_channels[self._info.number], TEGRA_DUTY_STEPS if board.is_tegra else None
                    )
                except FileNotFoundError as error:
                    raise MachineFault(f"Header pin {self._info.number}: {error}. {board.pwm_remedy}", "pwm") from error
        period_ns = round(1e9 / value)
        if self._level is not None:
            with self._translate_os_errors():
                self._pwm.set_waveform(period_ns, self._level)
        self._period_ns = period_ns  # stored only once accepted: a rejected period would make switching off fail too

    def _get_input_request(self) -> gpiod.LineRequest:
        if self._request:
            return self._request
        bias = _BIASES[self._pull] if self._factory.board.supports_pull_bias else Bias.AS_IS
        return self._request_line(
            gpiod.LineSettings(direction=Direction.INPUT, bias=bias, edge_detection=Detect[self._edges.upper()])
        )

    def _request_line(self, settings: gpiod.LineSettings) -> gpiod.LineRequest:
        path = str(self._factory.chip_paths[self._line.chip_label])
        self._request = gpiod.request_lines(path, {self._line.offset: settings}, CONSUMER, EDGE_BUFFER_SIZE)
        return self._request

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        """Convert an OSError to a MachineFault that names this pin and the remedy."""
        try:
            yield
        except OSError as error:
            remedy = "Check the kernel's log with dmesg."
            if isinstance(error, PermissionError):
                remedy = _GROUP_REMEDY
            elif error.errno == errno.EBUSY:
                remedy = "Another program or driver has it; gpioinfo says which. Stop that, or use another pin."
            raise MachineFault(f"Cannot use {self!r}: {error.strerror}. {remedy}", "gpio") from error
