"""The queue from which a PLC takes each item's result, as soon as it is graded and before it reaches an outlet."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf

from edge.config.schema import BeltMachine, HangerMachine, MovingMachine
from edge.control.odometer import OdometerReader
from edge.control.sort_job import SortJob
from edge.integrations.modbus.words import MAX_WORD, encode_double_word, encode_signed, encode_unsigned

CAPACITY = 1000
HEADER_REGISTER_COUNT = 5
RECORD_REGISTER_COUNT = 12
RECORD_COUNT = 10  # with the header, 125 registers: the most that one request can read
QUEUE_REGISTER_COUNT = HEADER_REGISTER_COUNT + RECORD_COUNT * RECORD_REGISTER_COUNT


@dataclass(eq=False)
class _Entry:
    index: int  # from 0, in the order of grading
    job: SortJob

    @property
    def sequence_number(self) -> int:
        return self.index % MAX_WORD + 1  # 0 marks an empty record


class ItemQueue:
    """The vision thread calls `add_job`, which takes no lock. Every other method belongs to the server's thread."""

    def __init__(self, config: MovingMachine, grade_names: Sequence[str], odometer: OdometerReader) -> None:
        self._config = config
        self._odometer = odometer
        self._grade_numbers: dict[str | None, int] = {name: number for number, name in enumerate(grade_names, 1)}
        self._outlets = _list_first_outlets(config)
        self._entries: deque[_Entry] = deque(maxlen=CAPACITY)
        self._added_count = 0
        self._next_index = 0  # of the first entry that has not been acknowledged
        self._acknowledged_count = 0
        self._read_entries: list[_Entry] = []  # only these can be acknowledged

    def add_job(self, job: SortJob) -> None:
        self._entries.append(_Entry(self._added_count, job))
        self._added_count += 1

    def read_registers(self, now_s: float, offset: int, count: int, *, can_acknowledge: bool) -> list[int]:
        """Return `count` registers from `offset` in the header and the oldest unacknowledged records."""
        entries = self._entries.copy()  # atomic, unlike iteration
        first_index = max(self._next_index, entries[0].index) if entries else 0
        skipped_count = first_index - entries[0].index if entries else 0
        record_count = min(max(-((HEADER_REGISTER_COUNT - offset - count) // RECORD_REGISTER_COUNT), 0), RECORD_COUNT)
        window = list(islice(entries, skipped_count, skipped_count + record_count))
        if can_acknowledge and window:
            earlier_entries = [entry for entry in self._read_entries if entry not in window]
            self._read_entries = (earlier_entries + window)[-2 * RECORD_COUNT :]
        position_mm = self._odometer.get_position_mm(now_s)
        speed_mm_s = self._odometer.get_speed_mm_s(now_s)
        registers = [
            len(entries) - skipped_count,
            (first_index - self._acknowledged_count) & MAX_WORD,
            *encode_double_word(10 * position_mm),
            encode_unsigned(speed_mm_s),
        ]
        for entry in window:
            registers += [entry.sequence_number, *self._encode_job(entry.job, position_mm, speed_mm_s)]
        registers += [0] * (QUEUE_REGISTER_COUNT - len(registers))
        return registers[offset : offset + count]

    def acknowledge_items(self, sequence_number: int) -> None:
        """Remove the items up to `sequence_number`. A number that has not been read, as a stale one, is ignored."""
        for last_entry in self._read_entries:
            if last_entry.sequence_number == sequence_number:
                for entry in self._read_entries:
                    if entry.index <= last_entry.index:
                        entry.job.is_acknowledged = True
                        self._acknowledged_count += 1
                self._read_entries = [entry for entry in self._read_entries if entry.index > last_entry.index]
                self._next_index = last_entry.index + 1
                return

    def _encode_job(self, job: SortJob, position_mm: float, speed_mm_s: float) -> list[int]:
        item = job.item
        outlet_number, distance_mm = self._outlets.get(job.grade, (0, 0.0))
        if job.passages:
            passage = job.passages[max(outlet_number - 1, 0)]
            crossing_mm, is_certain = passage.crossing_mm, passage.is_certain
            lane_or_hanger = 0 if passage.lane_index is None else passage.lane_index + 1
        else:
            crossing_mm, is_certain = (item.carrier or item).crossing_mm, item.carrier is not None
            lane_or_hanger = item.carrier.number & MAX_WORD if item.carrier else 0
            if isinstance(self._config, HangerMachine):
                is_certain = is_certain and abs(item.crossing_mm - crossing_mm) <= self._config.hangers.swing_mm
        is_in_lane = not job.passages or lane_or_hanger > 0
        should_eject = is_certain and is_in_lane and job.outcome is None and job.skip_reason is None
        remaining_mm = crossing_mm + distance_mm - position_mm
        flags = (job.fallback_reason is not None, not item.is_size_reliable, not is_certain)
        return [
            self._grade_numbers.get(job.grade, 0),
            outlet_number if should_eject else 0,
            lane_or_hanger,
            *encode_double_word(10 * (crossing_mm + distance_mm)),
            encode_signed(remaining_mm),
            encode_unsigned(1000 * remaining_mm / speed_mm_s if speed_mm_s else inf),
            encode_unsigned(10 * (item.diameter_mm or 0)),
            encode_unsigned(10 * item.footprint[0]),
            encode_signed(10 * item.across_mm),
            sum(flag << bit for bit, flag in enumerate(flags)),
        ]


def _list_first_outlets(config: MovingMachine) -> dict[str | None, tuple[int, float]]:
    """Return the 1-based number and the distance_mm of each grade's nearest gate or channel."""
    if isinstance(config, BeltMachine):
        outlets = [(gate.distance_mm, gate.grade) for gate in config.gates]
    else:
        assert isinstance(config, HangerMachine)
        outlets = [(config.hangers.get_channel_distance_mm(channel), channel.grade) for channel in config.channels]
    farthest_first = sorted(enumerate(outlets, 1), key=lambda entry: entry[1], reverse=True)
    return {grade: (number, distance_mm) for number, (distance_mm, grade) in farthest_first}
