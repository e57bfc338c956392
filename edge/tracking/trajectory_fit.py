"""Estimates an item's own motion on a line, and how uncertain that is, from its observations.

An item's apparent speed also depends on its height, and on errors of the odometer and the timestamps. So it is
compared with that of the other items, and only a difference that is outside their spread is the item's own.
"""

from collections import deque
from collections.abc import Collection, Sequence
from math import hypot
from statistics import median

from edge.core.observation import Observation
from edge.core.trajectory import MIN_SPEED_RATIO, Trajectory
from edge.measurement.perspective import MAX_HIGHER_SIGMAS, MAX_LOWER_SIGMAS

# Position errors, as fractions of the diameter.
OUTLINE_NOISE_RATIO = 0.03
BOX_NOISE_RATIO = 0.12
TIMESTAMP_NOISE_S = 0.0005
MIN_COMMON_COUNT = 3  # of items, whose median motion is then the belt's
MAX_CYCLE_COUNT = 128
SAMPLE_COUNT = 64  # recent items
MIN_SAMPLE_COUNT = 8
# The limits of three standard deviations of the apparent speed of items that ride the belt.
SPEED_TOLERANCE_RANGE = (0.015, 0.1)
RIDING_UNCERTAINTY = 0.004  # of the speed of an item that showed no motion of its own
SETTLED_UNCERTAINTY = 0.01  # of one that moved and then stopped
STEADY_UNCERTAINTY_RATIO = 0.2  # of its own speed, for an item that has kept it: it may yet settle
UNSTEADY_UNCERTAINTY_RATIO = 0.6


class TrajectoryEstimator:
    """Vectors are complex numbers, along + across j. `min_baseline_mm` is the shortest travel that gives a speed."""

    def __init__(self, min_baseline_mm: float) -> None:
        self._min_baseline_mm = min_baseline_mm
        self._common_offsets_mm: dict[float, complex] = {}  # the items' total motion on the belt, by exposure time
        self._common_offset_mm = 0j
        self._last_belt_mm = 0.0
        self._recent_velocities: deque[complex] = deque(maxlen=SAMPLE_COUNT // 4)
        self._speed_errors: deque[float] = deque(maxlen=SAMPLE_COUNT)
        self._speed_tolerance = SPEED_TOLERANCE_RANGE[1]
        self._sample_count = 0

    def record_cycle(self, time_s: float, belt_mm: float, pairs: Sequence[tuple[Observation, Observation]]) -> None:
        """Record the motion that is common to the items. `pairs` are each one's previous and current observation."""
        travel_mm = belt_mm - self._last_belt_mm
        steps_mm = [_compute_step_mm(first, last) for first, last in pairs if first.belt_mm == self._last_belt_mm]
        if len(steps_mm) >= MIN_COMMON_COUNT:
            self._common_offset_mm += _compute_median(steps_mm)
        elif len(self._recent_velocities) >= MIN_COMMON_COUNT:
            self._common_offset_mm += _compute_median(self._recent_velocities) * travel_mm
        if travel_mm > self._min_baseline_mm:
            self._recent_velocities.extend(step_mm / travel_mm for step_mm in steps_mm)
        self._last_belt_mm = belt_mm
        self._common_offsets_mm[time_s] = self._common_offset_mm
        if len(self._common_offsets_mm) > MAX_CYCLE_COUNT:
            del self._common_offsets_mm[next(iter(self._common_offsets_mm))]

    def estimate_trajectory(
        self, observations: Sequence[Observation], crossing_mm: float, across_mm: float, height_error_ratio: float
    ) -> Trajectory:
        """`crossing_mm` and `across_mm` are the item's refined position on the belt, used if it has not moved.

        `height_error_ratio` is the standard deviation of an item's height, over the camera's height.
        """
        last = observations[-1]
        noise_mm = _get_noise_mm(last)
        earlier = [each for each in observations[-6:-1] if last.belt_mm - each.belt_mm > self._min_baseline_mm]
        riding = Trajectory(
            last.belt_mm, last.belt_mm - crossing_mm, across_mm, noise_mm, 1, 0, RIDING_UNCERTAINTY, RIDING_UNCERTAINTY
        )
        if not earlier:
            return riding
        overall, overall_tolerance = self._measure_own_velocity(earlier[0], last)
        recent, recent_tolerance = self._measure_own_velocity(earlier[-1], last)
        self._update_speed_tolerance(abs(overall))
        is_parallax = -MAX_LOWER_SIGMAS * height_error_ratio < overall.real < MAX_HIGHER_SIGMAS * height_error_ratio
        parallax = overall.real if is_parallax else 0
        if abs(overall - parallax) < overall_tolerance and abs(recent - parallax) < recent_tolerance:
            return riding
        # The spread of the items' speeds is due to their heights, so it cancels within one item.
        is_steady = len(earlier) > 1 and abs(recent - overall) < recent_tolerance - self._speed_tolerance / 2
        if is_steady or 1 + recent.real < MIN_SPEED_RATIO:
            velocity = overall if is_steady else recent
            uncertainty_ratio, min_uncertainty = STEADY_UNCERTAINTY_RATIO, self._speed_tolerance / 2
        elif abs(recent) < recent_tolerance:
            velocity, uncertainty_ratio, min_uncertainty = 0j, 0, SETTLED_UNCERTAINTY
        else:  # it may settle at once, or go on
            velocity, uncertainty_ratio, min_uncertainty = (
                recent / 2,
                2 * UNSTEADY_UNCERTAINTY_RATIO,
                SETTLED_UNCERTAINTY,
            )
        return Trajectory(
            last.belt_mm,
            last.along_mm,
            last.across_mm,
            position_uncertainty_mm=2 * noise_mm,
            speed_ratio=1 + velocity.real,
            drift_ratio=velocity.imag,
            speed_uncertainty=hypot(uncertainty_ratio * velocity.real, min_uncertainty),
            drift_uncertainty=hypot(uncertainty_ratio * velocity.imag, SETTLED_UNCERTAINTY),
        )

    def _measure_own_velocity(self, first: Observation, last: Observation) -> tuple[complex, float]:
        """Return the velocity relative to the other items, and the magnitude up to which it may be an error."""
        travel_mm = last.belt_mm - first.belt_mm
        offsets_mm = self._common_offsets_mm
        common_mm = (
            offsets_mm[last.time_s] - offsets_mm[first.time_s]
            if {first.time_s, last.time_s} <= offsets_mm.keys()
            else 0
        )
        noise_mm = max(_get_noise_mm(first), _get_noise_mm(last))
        timing_error = TIMESTAMP_NOISE_S / max(last.time_s - first.time_s, TIMESTAMP_NOISE_S)
        tolerance = self._speed_tolerance + hypot(noise_mm / travel_mm, timing_error)
        return (_compute_step_mm(first, last) - common_mm) / travel_mm, tolerance

    def _update_speed_tolerance(self, speed_error: float) -> None:
        self._speed_errors.append(speed_error)
        self._sample_count += 1
        if self._sample_count % MIN_SAMPLE_COUNT == 0:
            three_sigma = 4.5 * median(self._speed_errors)
            self._speed_tolerance = min(max(three_sigma, SPEED_TOLERANCE_RANGE[0]), SPEED_TOLERANCE_RANGE[1])


def _compute_step_mm(first: Observation, last: Observation) -> complex:
    """Return an item's displacement on the belt."""
    return complex(last.along_mm - first.along_mm - (last.belt_mm - first.belt_mm), last.across_mm - first.across_mm)


def _compute_median(vectors: Collection[complex]) -> complex:
    return complex(median(vector.real for vector in vectors), median(vector.imag for vector in vectors))


def _get_noise_mm(observation: Observation) -> float:
    is_precise = observation.has_outline and not observation.is_truncated
    return observation.diameter_mm * (OUTLINE_NOISE_RATIO if is_precise else BOX_NOISE_RATIO)
