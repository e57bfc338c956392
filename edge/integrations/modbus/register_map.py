"""Maps Modbus reads to the line's status, and writes to its commands."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import inf

from pymodbus.constants import ExcCodes

from edge.config.modbus import ModbusConfig
from edge.config.schema import MovingMachine
from edge.control.state import MachineState
from edge.core.errors import InputError
from edge.integrations.modbus import status_registers
from edge.integrations.modbus.heartbeat import Heartbeat
from edge.integrations.modbus.item_queue import QUEUE_REGISTER_COUNT, ItemQueue
from edge.integrations.modbus.status_registers import STATUS_REGISTER_COUNT
from edge.runtime import commands
from edge.runtime.service import LineService
from edge.runtime.status import LineStatus
from edge.runtime.vision_loop import VisionLoop

STATUS_MAX_AGE_S = 0.05
REPEAT_WINDOW_S = 2.0
MAX_TRACKED_WRITES = 1000


class Coil(IntEnum):
    RUN = 0
    RESET = 1
    NEW_LOT = 2


class HoldingRegister(IntEnum):
    RECIPE = 0
    SPEED = 1
    HEARTBEAT = 2
    ACKNOWLEDGE = 3
    LOT_NAME_HIGH = 4
    LOT_NAME_LOW = 5


class CommandResult(IntEnum):
    DONE = 0
    REJECTED = 1
    INVALID = 2
    NO_RISING_EDGE = 3


@dataclass(frozen=True, eq=False)
class Client:
    """One connection."""

    address: str
    can_write: bool


@dataclass(frozen=True)
class _Write:
    value: int
    time_s: float
    client: Client


class RegisterMap:
    """Create it before the line runs. Its methods belong to the server's thread."""

    def __init__(self, service: LineService, config: ModbusConfig) -> None:
        self._service = service
        self._line = line = service.line
        self._status = service.get_status()
        self._status_expiry_s = -inf
        self._heartbeat = Heartbeat(line, config.heartbeat_timeout_ms)
        line.add_task("heartbeat", self._heartbeat)
        self._queue: ItemQueue | None = None
        if isinstance(service.config, MovingMachine) and isinstance(line.vision, VisionLoop):
            grade_names = [grade.name for grade in self._status.production.grades]
            self._queue = ItemQueue(service.config, grade_names, line.vision.conveyor.odometer)
            line.vision.sorter.set_job_observer(self._queue.add_job)
        self._stored_values = dict.fromkeys(HoldingRegister, 0)
        self._last_writes: dict[tuple[str, str], _Write] = {}  # by client address and register name
        self._command_result = CommandResult.DONE

    def read_coils(self) -> list[bool]:
        return [self._service.get_state()[0] is MachineState.RUNNING, False, False]

    def read_discrete_inputs(self) -> list[bool]:
        return status_registers.encode_discrete_inputs(self._get_status(), is_simulated=self._line.journal.is_simulated)

    def read_holding_registers(self) -> list[int]:
        status = self._get_status()
        current_values = {
            HoldingRegister.RECIPE: status_registers.get_recipe_number(status),
            HoldingRegister.SPEED: status_registers.get_speed_setpoint_mm_s(status),
        }
        return list((self._stored_values | current_values).values())

    def read_input_registers(self, client: Client, address: int, count: int) -> list[int] | ExcCodes:
        end_address = address + count
        if end_address > STATUS_REGISTER_COUNT + QUEUE_REGISTER_COUNT:
            return ExcCodes.ILLEGAL_ADDRESS
        registers = []
        if address < STATUS_REGISTER_COUNT:
            status = self._get_status()
            registers = status_registers.encode_status(status, self._heartbeat.line_value, self._command_result.value)
            registers = registers[address:end_address]
        if self._queue and len(registers) < count:
            offset = max(address - STATUS_REGISTER_COUNT, 0)
            registers += self._queue.read_registers(
                self._line.clock(), offset, count - len(registers), can_acknowledge=client.can_write
            )
        return registers + [0] * (count - len(registers))

    async def write_values(
        self, client: Client, table: type[Coil] | type[HoldingRegister], address: int, values: Sequence[int]
    ) -> ExcCodes | None:
        """Apply every value in address order, and return the first error."""
        if not client.can_write:
            return ExcCodes.ILLEGAL_FUNCTION
        if address + len(values) > len(table):
            return ExcCodes.ILLEGAL_ADDRESS
        first_error = None
        for index, value in enumerate(values, address):
            target = table(index)
            try:
                if isinstance(target, Coil):
                    command = self._write_coil(client, target, bool(value))
                else:
                    command = self._write_holding_register(client, target, value)
                if command:
                    await asyncio.wrap_future(self._service.submit_command(command, f"modbus {client.address}"))
                    self._status_expiry_s = -inf
                    self._command_result = CommandResult.DONE
            except InputError:
                self._command_result = CommandResult.INVALID
                first_error = first_error or ExcCodes.ILLEGAL_VALUE
            except commands.CommandRejectedError:
                self._command_result = CommandResult.REJECTED
                first_error = first_error or ExcCodes.DEVICE_FAILURE
        return first_error

    def _write_coil(self, client: Client, coil: Coil, is_on: bool) -> commands.Command | None:
        is_repeat = self._record_write(client, coil, is_on)
        state, _ = self._service.get_state()
        if coil is Coil.RUN and not is_on:  # level-triggered: while the PLC writes 0, the line cannot stay running
            return commands.Stop() if state is MachineState.RUNNING or not is_repeat else None
        if not is_on or is_repeat:
            if coil is Coil.RUN and state is MachineState.STOPPED:
                self._command_result = CommandResult.NO_RISING_EDGE
            return None
        if coil is Coil.NEW_LOT:
            stored = self._stored_values
            number = stored[HoldingRegister.LOT_NAME_HIGH] << 16 | stored[HoldingRegister.LOT_NAME_LOW]
            return commands.StartLot(str(number) if number else None, self._line.journal.lot_id)
        return commands.Start() if coil is Coil.RUN else commands.ResetFault()

    def _write_holding_register(self, client: Client, register: HoldingRegister, value: int) -> commands.Command | None:
        self._stored_values[register] = value
        if register is HoldingRegister.HEARTBEAT:
            self._heartbeat.record_plc_value(value)
        elif register is HoldingRegister.ACKNOWLEDGE and self._queue:
            self._queue.acknowledge_items(value)
        elif register in (HoldingRegister.RECIPE, HoldingRegister.SPEED):
            if self._record_write(client, register, value) or not value:
                return None
            self._status_expiry_s = -inf
            if value == self.read_holding_registers()[register]:
                return None
            if register is HoldingRegister.SPEED:
                return commands.SetSpeed(value)
            if value > len(self._status.recipes):
                raise InputError(f"There is no recipe {value}.")
            return commands.SelectRecipe(self._status.recipes[value - 1])
        return None

    def _record_write(self, client: Client, target: Coil | HoldingRegister, value: int) -> bool:
        """Return whether this write only repeats the client's previous one, as a PLC does on every scan.

        A held run coil must never restart a line that someone has stopped, so on one connection it does not expire.
        """
        now_s = self._line.clock()
        key = (client.address, target.name)
        previous = self._last_writes.pop(key, None)
        self._last_writes[key] = _Write(value, now_s, client)
        if len(self._last_writes) > MAX_TRACKED_WRITES:
            del self._last_writes[next(iter(self._last_writes))]
        if previous is None or previous.value != value:
            return False
        return now_s - previous.time_s < REPEAT_WINDOW_S or (target is Coil.RUN and previous.client is client)

    def _get_status(self) -> LineStatus:
        """Return a recent status, so that its cost does not grow with the polling rate. Its state is current."""
        now_s = self._line.clock()
        if now_s >= self._status_expiry_s or self._service.get_state() != (self._status.state, self._status.fault):
            self._status = self._service.get_status()
            self._status_expiry_s = now_s + STATUS_MAX_AGE_S
        return self._status
