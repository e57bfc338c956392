"""The sorter of a hanger machine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf

from edge.config.outlets import ChannelConfig
from edge.config.schema import HangerMachine
from edge.control.carrier_counter import CarrierCounter
from edge.control.coil import TIMING_TOLERANCE_S, Coil
from edge.control.odometer import OdometerReader
from edge.control.sort_job import Outcome, SortJob
from edge.control.sorter import Sorter
from edge.hardware.pins import DigitalInput

HIT_TOLERANCE = 0.4  # maximum offset from the window's centre for a certain hit, as a fraction of the window


@dataclass
class _Channel:
    number: int  # 1-based, in config order
    config: ChannelConfig
    coil: Coil | None  # None if a PLC ejects
    sensor: DigitalInput | None
    queue: list[SortJob] = field(default_factory=list)  # in carrier order
    active_job: SortJob | None = None
    fired_s: float = -inf
    returned_s: float = -inf
    blocked_since_s: float = inf
    is_full: bool = False


class CarrierSorter(Sorter):
    """Queues each job at the channels of its grade in order, until one can fire."""

    def __init__(
        self,
        config: HangerMachine,
        coils: Mapping[int, Coil],
        inputs: Mapping[int, DigitalInput],
        counter: CarrierCounter,
        odometer: OdometerReader,
        record: Callable[[SortJob], None],
        log_event: Callable[..., None],
    ) -> None:
        super().__init__(record)
        self._config = config
        self._counter = counter
        self._odometer = odometer
        self._log_event = log_event
        self._channels = [
            _Channel(number, channel, coils.get(channel.pin or 0), inputs.get(channel.full_pin or 0))
            for number, channel in sorted(enumerate(config.channels, 1), key=lambda entry: entry[1].hangers)
        ]
        self._jobs: list[SortJob] = []

    @property
    def full_channels(self) -> list[int]:
        return [channel.number for channel in self._channels if channel.is_full]

    def count_exposed_items(self, belt_mm: float) -> dict[int, int]:
        return {
            channel.config.pin: len(self._list_exposed_jobs(channel, belt_mm))
            for channel in self._channels
            if channel.config.pin
        }

    def _route_job(self, job: SortJob) -> None:
        carrier = job.item.carrier
        if carrier is None:  # it had passed the sensor before counting started
            self._record_outcome(job, Outcome.STOPPED)
        elif abs(job.item.crossing_mm - carrier.crossing_mm) > self._config.hangers.swing_mm:
            self._record_outcome(job, Outcome.OFF_HANGER)
        else:
            self._jobs.append(job)
            if job.grade is None or job.grade != self._config.end_of_belt:
                self._enqueue_job(job, 0, Outcome.NO_GRADE)

    def _enqueue_job(self, job: SortJob, first_index: int, skip_reason: Outcome) -> None:
        """Queue `job` at the first channel of its grade from `first_index`, or set `skip_reason` if there is none."""
        for channel in self._channels[first_index:]:
            if channel.config.grade == job.grade:
                channel.queue.append(job)
                return
        job.skip_reason = skip_reason

    def _actuate_outlets(self, now_s: float, *, is_armed: bool) -> float:
        wake_s = inf
        for index, channel in enumerate(self._channels):
            self._read_full_sensor(channel, now_s)
            if channel.coil and channel.active_job and now_s >= channel.coil.off_deadline_s - TIMING_TOLERANCE_S:
                channel.coil.deenergise(now_s)
                self._record_stroke(channel, now_s)
            if channel.coil and channel.coil.is_on and not channel.active_job:
                self._record_test_strikes(channel, self._odometer.get_position_mm(now_s))
            while is_armed and channel.queue:
                if (due_s := self._get_fire_time_s(channel, channel.queue[0])) > now_s + TIMING_TOLERANCE_S:
                    wake_s = min(wake_s, due_s)
                    break
                job = channel.queue.pop(0)
                if job.outcome is None and (skip_reason := self._try_fire_cylinder(channel, job, now_s)):
                    self._enqueue_job(job, index + 1, skip_reason)
        self._release_passed_jobs(self._odometer.get_position_mm(now_s))
        return wake_s

    def _abort_jobs(self, now_s: float) -> None:
        for channel in self._channels:
            if channel.active_job:
                self._record_stroke(channel, now_s)
            channel.queue = []
        for job in self._jobs:
            self._record_outcome(job, job.skip_reason or Outcome.STOPPED)
        self._jobs.clear()

    def _get_arrival_mm(self, channel: _Channel, job: SortJob) -> float:
        assert job.item.carrier
        return (
            self._counter.get_crossing_mm(job.item.carrier.number + channel.config.hangers) + channel.config.offset_mm
        )

    def _get_fire_time_s(self, channel: _Channel, job: SortJob) -> float:
        """Return the time to energise the coil: one stroke time before the carrier arrives."""
        return (
            self._odometer.get_arrival_time_s(self._get_arrival_mm(channel, job))
            - self._config.cylinder.stroke_ms / 1000
        )

    def _try_fire_cylinder(self, channel: _Channel, job: SortJob, now_s: float) -> Outcome | None:
        """Fire the cylinder at `job` and return None, or return the reason why it cannot fire."""
        cylinder = self._config.cylinder
        arrival_mm = self._get_arrival_mm(channel, job)
        if channel.is_full:
            return Outcome.FULL
        if self._odometer.get_position_mm(now_s + cylinder.stroke_ms / 1000) > arrival_mm + cylinder.window_mm / 4:
            return Outcome.LATE
        if channel.coil is None:
            if not job.is_acknowledged:
                return Outcome.LATE
            job.channel = channel.number
            self._record_outcome(job, Outcome.SORTED)
            return None
        if channel.active_job or now_s < channel.returned_s:
            return Outcome.BUSY
        if channel.coil.get_max_on_time_s(now_s) < cylinder.on_ms / 1000:
            return Outcome.RESTING
        channel.coil.energise(now_s, cylinder.on_ms / 1000)
        channel.active_job = job
        channel.fired_s = now_s
        job.channel = channel.number
        job.valve_open_mm = arrival_mm
        return None

    def _record_stroke(self, channel: _Channel, now_s: float) -> None:
        """Record the outcomes of a stroke when the coil switches off.

        A fault may have cut the stroke short, and a jam may have kept the item from arriving.
        """
        cylinder = self._config.cylinder
        fired_job = channel.active_job
        assert fired_job and fired_job.item.carrier and fired_job.valve_open_mm is not None
        channel.active_job = None
        channel.returned_s = now_s + cylinder.return_ms / 1000
        contact_s = channel.fired_s + cylinder.stroke_ms / 1000
        error_mm = abs(self._odometer.get_position_mm(contact_s) - fired_job.valve_open_mm)
        self._record_outcome(
            fired_job,
            Outcome.SORTED if now_s >= contact_s and error_mm <= HIT_TOLERANCE * cylinder.window_mm else Outcome.STRUCK,
        )
        # A rod that a stall kept extended has obstructed the following carriers.
        return_travel_mm = self._odometer.get_speed_mm_s(channel.fired_s) * cylinder.return_ms / 1000
        blocked_mm = (
            self._odometer.get_position_mm(now_s) + return_travel_mm + cylinder.window_mm / 2 - fired_job.valve_open_mm
        )
        for job in self._jobs:
            assert job.item.carrier
            if (
                0
                < (job.item.carrier.number - fired_job.item.carrier.number) * self._config.hangers.pitch_mm
                < blocked_mm
            ):
                self._record_outcome(job, Outcome.STRUCK)

    def _record_test_strikes(self, channel: _Channel, belt_mm: float) -> None:
        """Record as struck any item in front of the cylinder during an operator's test pulse."""
        for job in self._list_exposed_jobs(channel, belt_mm):
            self._record_outcome(job, Outcome.STRUCK)

    def _list_exposed_jobs(self, channel: _Channel, belt_mm: float) -> list[SortJob]:
        window_mm = self._config.cylinder.window_mm
        pending_jobs = [job for job in self._jobs.copy() if job.outcome is None]
        return [job for job in pending_jobs if abs(self._get_arrival_mm(channel, job) - belt_mm) < window_mm]

    def _read_full_sensor(self, channel: _Channel, now_s: float) -> None:
        """Update `channel.is_full`. A blockage shorter than `hangers.full_after_ms` is an item falling past."""
        is_blocked = bool(channel.sensor and channel.sensor.is_active)
        channel.blocked_since_s = min(channel.blocked_since_s, now_s) if is_blocked else inf
        is_full = now_s - channel.blocked_since_s >= self._config.hangers.full_after_ms / 1000
        if is_full != channel.is_full:
            channel.is_full = is_full
            self._log_event(now_s, "channel_full" if is_full else "channel_free", channel=channel.number)

    def _release_passed_jobs(self, belt_mm: float) -> None:
        """Record the outcomes of jobs that have passed the last channel, and drop completed jobs."""
        jobs = self._jobs
        last_channel = self._channels[-1]
        while jobs:
            has_passed = belt_mm > self._get_arrival_mm(last_channel, jobs[0]) + self._config.hangers.pitch_mm / 2
            if has_passed and (jobs[0].skip_reason or jobs[0].grade == self._config.end_of_belt):
                self._record_outcome(jobs[0], jobs[0].skip_reason or Outcome.SORTED)
            if jobs[0].outcome is None:
                return
            del jobs[0]
