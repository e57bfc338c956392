"""Encodes a `LineStatus` as input registers and discrete inputs. A released address or code never changes."""

from edge.control.state import MachineState
from edge.integrations.modbus.words import encode_double_word, encode_unsigned
from edge.runtime.status import LineStatus, ShelfStatus, SorterStatus

STATUS_REGISTER_COUNT = 100
MAX_GRADE_COUNT = 40
# A belt that is ramping down still moves and sorts, so it counts as running.
STATE_CODES = {MachineState.STOPPED: 0, MachineState.RUNNING: 1, MachineState.STOPPING: 1, MachineState.FAULT: 2}
OTHER_FAULT_CODE = 99
FAULT_CODES = {
    "estop": 1,
    "plc_heartbeat": 2,
    "camera_stalled": 10,
    "camera_frozen": 11,
    "camera_corrupt": 12,
    "camera_dark": 13,
    "camera_lost": 14,
    "camera_late": 15,
    "camera_moved": 16,
    "camera_reversed": 17,
    "belt_stalled": 20,
    "belt_slip": 21,
    "belt_runaway": 22,
    "belt_moved": 23,
    "hanger_count": 24,
    "gpio": 30,
    "pwm": 31,
    "hardware": 32,
    "expander": 33,
    "disk_full": 40,
    "disk_slow": 41,
    "journal": 42,
    "pick_list": 43,
    "overload": 50,
    "callback_backlog": 51,
    "watchdog": 52,
    "vision_hung": 53,
    "bug": 54,
}


def get_recipe_number(status: LineStatus) -> int:
    return status.recipes.index(status.recipe) + 1


def get_speed_setpoint_mm_s(status: LineStatus) -> int:
    return encode_unsigned(status.production.belt.set_mm_s) if isinstance(status.production, SorterStatus) else 0


def encode_status(status: LineStatus, heartbeat: int, command_result: int) -> list[int]:
    """Return input registers 0 to 99."""
    production = status.production
    sorter = production if isinstance(production, SorterStatus) else None
    min_mm_s, max_mm_s = status.speed_range or (0, 0)
    grades = production.grades[:MAX_GRADE_COUNT]
    registers = [
        STATE_CODES[status.state],
        FAULT_CODES.get(status.fault.name, OTHER_FAULT_CODE) if status.fault else 0,
        *encode_double_word(production.count),
        encode_unsigned(sorter.per_min if sorter else 0),
        heartbeat,
        encode_unsigned(sorter.belt.speed_mm_s if sorter else 0),
        get_speed_setpoint_mm_s(status),
        get_recipe_number(status),
        len(status.recipes),
        *encode_double_word(status.lot.id),
        *encode_double_word(sum(entry.count for entry in sorter.unsorted) if sorter else 0),
        len(grades),
        len(status.warnings),
        command_result,
        encode_unsigned(min_mm_s),
        encode_unsigned(int(max_mm_s)),
        encode_unsigned(production.ready if isinstance(production, ShelfStatus) else 0),
        *(word for grade in grades for word in encode_double_word(grade.count)),
    ]
    return registers + [0] * (STATUS_REGISTER_COUNT - len(registers))


def encode_discrete_inputs(status: LineStatus, *, is_simulated: bool) -> list[bool]:
    return [
        status.state is MachineState.STOPPED,
        status.state is MachineState.RUNNING,
        status.state is MachineState.STOPPING,
        status.state is MachineState.FAULT,
        bool(status.warnings),
        is_simulated,
    ]
