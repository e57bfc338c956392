"""A DC motor or VFD as the plant models it. It deliberately differs from its config, as a real one does."""

from math import exp, inf, log, pi, sin

from edge.config.conveyor import MotorConfig

DEAD_TIME_S = 0.012  # the reference's filter and the drive's input sampling
LAG_RATIO = 1.25  # true time constant / `response_ms`
GAIN_RATIO = 0.95  # true speed at full duty, under load / `max_speed_mm_s`
FRICTION_DUTY = 0.05  # the duty that only overcomes friction
LOAD_RIPPLE = 0.015  # from the belt's splice and the pulley's runout
LOAD_RIPPLE_HZ = 0.7
FIRST_STEP_S = 0.005
STEP_GROWTH = 1.4  # later steps are coarser, since the next command usually replaces them
HORIZON_TIME_CONSTANTS = 8


class TrueMotor:
    """A first-order lag with dead time, friction, a gain error and load ripple. It cannot brake or reverse."""

    def __init__(self, config: MotorConfig, gain_ratio: float) -> None:
        self._time_constant_s = LAG_RATIO * config.response_ms / 1000
        self._mm_s_per_duty = gain_ratio * GAIN_RATIO * config.max_speed_mm_s / (1 - FRICTION_DUTY)
        self._start_s = self._start_mm_s = self._asymptote_mm_s = 0.0

    def apply_duty(self, time_s: float, duty: float) -> list[tuple[float, float]]:
        """Return the (start time, mean speed) steps that follow if `duty` is applied at `time_s` and then held."""
        start_s = time_s + DEAD_TIME_S
        self._start_mm_s = self._compute_speed_mm_s(start_s)
        self._start_s = start_s
        load = 1 + LOAD_RIPPLE * sin(2 * pi * LOAD_RIPPLE_HZ * time_s)
        self._asymptote_mm_s = asymptote_mm_s = load * self._mm_s_per_duty * (duty - FRICTION_DUTY)
        stop_time_constants = log(1 - self._start_mm_s / asymptote_mm_s) if asymptote_mm_s < 0 else inf
        end_s = start_s + self._time_constant_s * min(stop_time_constants, HORIZON_TIME_CONSTANTS)
        steps, step_s = [], FIRST_STEP_S
        while start_s < end_s:
            steps.append((start_s, self._compute_speed_mm_s((start_s + min(start_s + step_s, end_s)) / 2)))
            start_s, step_s = start_s + step_s, step_s * STEP_GROWTH
        return [*steps, (end_s, max(asymptote_mm_s, 0))]

    def _compute_speed_mm_s(self, time_s: float) -> float:
        decay = exp(-max(time_s - self._start_s, 0) / self._time_constant_s)
        return max(self._asymptote_mm_s + (self._start_mm_s - self._asymptote_mm_s) * decay, 0)
