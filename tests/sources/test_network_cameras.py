"""The config and the clock mapping of network cameras. These tests need no server."""

import numpy as np
import pytest

from edge.config.load import changed, load_config
from edge.core.errors import InputError, MachineFault
from edge.sources.drivers.clock_offset import ClockOffsetEstimator

URL = "rtsp://admin:hunter2@camera:554/live?token=hunter2"
RTSP_KEYS = f"driver: rtsp, url: '{URL}', lock_exposure: false, delay_ms: 150"
TIMES_S = np.arange(0, 20, 0.04)


def load_source(tmp_path, keys):
    (tmp_path / "line.yaml").write_text(f"camera:\n  source: {{{keys}}}\n")
    return load_config(tmp_path / "line.yaml")


def estimate_arrival_times_s(timestamps_s, arrivals_s):
    """Return each frame's time on the local clock, or NaN before the offset has settled."""
    estimator = ClockOffsetEstimator("test")
    estimates_s = []
    for timestamp_s, arrived_s in zip(timestamps_s, arrivals_s, strict=True):
        estimator.add_sample(timestamp_s, arrived_s)
        estimates_s.append(timestamp_s + estimator.offset_s if estimator.is_settled else np.nan)
    return np.array(estimates_s)


def test_stored_config_has_the_host_and_no_password(tmp_path):
    config = changed(load_source(tmp_path, RTSP_KEYS), items={})
    assert config.camera.source.url == URL
    assert "hunter2" not in config.model_dump_json() + repr(config) + str(config.model_dump(mode="json"))
    assert type(config).model_validate_json(config.model_dump_json()).camera.source.url == "rtsp://camera:554"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("driver: rtsp", "url: is missing"),
        (RTSP_KEYS.replace(", delay_ms: 150", ""), "delay_ms: must be the camera's latency"),
        (RTSP_KEYS.replace("false", "true"), "lock_exposure: false"),
        (RTSP_KEYS.replace("rtsp://", "http://"), "no timestamps"),
        (RTSP_KEYS.replace("rtsp://", ""), "not valid"),
        (RTSP_KEYS.replace("token=", "token=@"), "ambiguous"),
        (f"{RTSP_KEYS}, gain: 2", "does not apply"),
        (f"driver: v4l2, device: '{URL}'", "is a URL"),
        (f"driver: gstreamer, url: '{URL}'", "needs driver: rtsp"),
        (f"driver: '{URL}'", "is invalid"),
        ("driver: gige", "IPv4 address"),
        ("driver: gige, device: 255.255.255.255", "IPv4 address"),
        ("driver: gige, device: 127.0.0.1, pixel_format: nv12", "cannot be NV12"),
    ],
)
def test_invalid_source_is_refused_without_its_password(tmp_path, keys, message):
    with pytest.raises(InputError, match=message) as error:
        load_source(tmp_path, keys)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("drift_ratio", [-1e-4, 0, 1e-4])
def test_jitter_and_drift_do_not_move_the_frame_times(drift_ratio):
    times_s = np.arange(0, 900, 0.04)
    arrivals_s = np.maximum.accumulate(times_s + np.random.default_rng(0).exponential(0.02, len(times_s)))
    errors_s = estimate_arrival_times_s(77 + times_s * (1 + drift_ratio), arrivals_s) - times_s
    assert np.abs(errors_s[60:]).max() < 0.005


def test_initial_burst_and_a_stall_do_not_move_the_frame_times():
    arrivals_s = np.maximum(TIMES_S, 3)
    arrivals_s[(arrivals_s > 8) & (arrivals_s < 11)] = 11
    errors_s = estimate_arrival_times_s(TIMES_S, arrivals_s) - TIMES_S
    assert np.nanmax(np.abs(errors_s)) < 0.001 and np.isfinite(errors_s[TIMES_S > 4.1]).all()


@pytest.mark.parametrize(
    ("delays_s", "message"),
    [
        (0.06 * (TIMES_S > 5), "later"),
        (0.06 * (TIMES_S < 5), "earlier"),
        (0.01 * TIMES_S, "later"),
        (-0.005 * TIMES_S, "earlier"),
    ],
)
def test_changed_latency_is_a_fault(delays_s, message):
    with pytest.raises(MachineFault, match=message) as fault:
        estimate_arrival_times_s(TIMES_S, TIMES_S + delays_s)
    assert fault.value.name == "camera_late"


def test_recording_served_faster_than_real_time_never_settles():
    assert np.isnan(estimate_arrival_times_s(TIMES_S, TIMES_S / 1.1)).all()
