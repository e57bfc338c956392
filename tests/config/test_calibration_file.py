"""The calibration file: loading, staleness checks and updates."""

import codecs

import pytest

from edge.config.calibration import BeltCalibration
from edge.config.load import find_config, load_calibration, load_config
from edge.core.errors import InputError
from edge.tools.commissioning.calibration.store import CalibrationStore

TEXT = find_config("sim-belt").read_text()
# Format 1, as the first release wrote it. Do not edit: every release must load it.
FORMAT_1 = """\
format: 1
camera:
  width_px: 640
  height_px: 480
  lens:
    focal_px: 439.889
    aspect: 1.004071
    centre_px: [326.281, 235.057]
    distortion: [-0.179939, 0.029937, 0.001009, -0.001491, 0.0]
  height_mm: 291.94
  tilt_deg: [0.989, -0.509]
  turn_deg: 0.997
  covered_px: [100, 0, 540, 480]
  square_mm: 24.0
  board_mm: 4.0
  error_mm: 0.041
  stated_height_mm: 280.0
belt: {steps_per_mm: 41.7101, stated_steps_per_mm: 40.0}
shutter: {width_px: 640, height_px: 480, readout_ms: 24.21, stated_readout_ms: 30.0}
gates:
- {pins: [11, 12, 13, 15], distance_mm: 343.0, delay_ms: 30.0, stated_distance_mm: 320.0}
- {pins: [16, 18, 19, 21], distance_mm: 425.8, delay_ms: 50.0, stated_distance_mm: 440.0}
"""


@pytest.fixture
def load(tmp_path):
    def load(config=("", ""), calibration=("", ""), **options):
        assert config[0] in TEXT and calibration[0] in FORMAT_1
        (tmp_path / "line.yaml").write_text(TEXT.replace(*config) + "calibration: measured.yaml\n")
        (tmp_path / "measured.yaml").write_text(FORMAT_1.replace(*calibration))
        return load_config(tmp_path / "line.yaml", **options)

    return load


def open_store(path):
    return CalibrationStore(path, load_config(path, "belt"))


def test_measured_values_override_the_config(load):
    config = load()
    camera = config.camera
    assert (camera.height_mm, camera.lens.focal_px, camera.turn_deg, camera.readout_ms) == (
        291.94,
        439.889,
        0.997,
        24.21,
    )
    assert config.belt.stepper.steps_per_mm == 41.7101
    assert (config.ejector.opening_ms, config.ejector.closing_ms) == (40, 40)
    # The fast valve's gate moves downstream by 10 ms of travel, and the slow valve's upstream by the same.
    assert [gate.distance_mm for gate in config.gates] == [345.6, 423.2, 560]
    assert type(config).model_validate_json(config.model_dump_json()) == config  # the journal's serialisation


def test_a_delay_below_zero_moves_the_gate_instead(load):
    config = load(calibration=("delay_ms: 50.0", "delay_ms: -70"))
    assert (config.ejector.opening_ms, config.gates[1].distance_mm) == (0, pytest.approx(425.8 + 0.26 * 70))


@pytest.mark.parametrize(
    ("old", "new", "step", "cause"),
    [
        ("width_px: 640", "width_px: 800", "camera", "was calibrated at 640x480"),
        ("right_px: 528", "right_px: 560", "camera", "beyond the calibrated part"),
        ("height_mm: 280", "height_mm: 350", "camera", "height_mm: has been changed"),
        ("steps_per_mm: 40", "steps_per_mm: 80", "belt", "steps_per_mm: has been changed"),
        ("readout_ms: 30", "readout_ms: 0", "belt", "readout_ms: has been changed"),
        ("distance_mm: 440", "distance_mm: 480", "gates", "distance_mm: has been changed"),
        ("[11, 12, 13, 15]", "[11, 12, 13, 37]", "gates", "no longer has the calibrated gate"),
    ],
)
def test_stale_measurement_is_rejected_except_during_recalibration(load, old, new, step, cause):
    with pytest.raises(InputError, match=f"(?s){cause}.*edge calibrate {step}"):
        load((old, new))
    load((old, new), calibrating=step)


def test_a_measured_value_may_be_copied_into_the_config(load):
    assert load(("steps_per_mm: 40", "steps_per_mm: 41.7")).belt.stepper.steps_per_mm == 41.7101


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format: 1", "format: 2", "Upgrade"),
        ("format: 1", "", "not a calibration file"),
        ("height_mm: 291.94", "height_mm: -1", "measured.yaml:10 camera.height_mm"),
        ("  turn_deg: 0.997\n", "", "turn_deg: is missing"),
    ],
)
def test_corrupt_or_newer_file_is_rejected_even_during_calibration(load, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load(calibration=(old, new), calibrating="camera")


def test_missing_file_is_rejected_except_during_calibration(load, tmp_path):
    load()
    (tmp_path / "measured.yaml").unlink()
    with pytest.raises(InputError, match="calibration: there is no"):
        load_config(tmp_path / "line.yaml")
    load_config(tmp_path / "line.yaml", "camera")


def test_step_updates_only_its_own_section(load, tmp_path):
    load()
    before = load_calibration(tmp_path / "measured.yaml")
    config_text = (tmp_path / "line.yaml").read_text()
    open_store(tmp_path / "line.yaml").update(belt=(belt := BeltCalibration(steps_per_mm=39, stated_steps_per_mm=40)))
    assert load_calibration(tmp_path / "measured.yaml") == before.model_copy(update={"belt": belt})
    assert (tmp_path / "line.yaml").read_text() == config_text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["line.yaml", "measured.yaml"]


@pytest.mark.parametrize("name", ["line.yaml", "línea #2: a.yaml"])
@pytest.mark.parametrize(
    "content", [TEXT.encode(), TEXT.rstrip().encode(), codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode()], ids=len
)
def test_config_is_preserved_and_gains_a_calibration_key(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    path.chmod(0o640)
    open_store(path).update(belt=BeltCalibration(steps_per_mm=39, stated_steps_per_mm=40))
    assert path.read_bytes().startswith(content)
    assert path.stat().st_mode & 0o777 == 0o640
    assert load_config(path).belt.stepper.steps_per_mm == 39


@pytest.mark.parametrize(
    "content", [TEXT.encode("utf-16"), b"{items: {looks: 4}}", (TEXT + "calibration:\n").encode()], ids=len
)
def test_config_that_cannot_be_appended_to_is_rejected_up_front(tmp_path, content):
    (tmp_path / "line.yaml").write_bytes(content)
    with pytest.raises(InputError, match=r"Put `calibration: line\.calibration\.yaml` in it"):
        open_store(tmp_path / "line.yaml")


def test_bundled_config_and_unreferenced_file_are_not_modified(tmp_path):
    with pytest.raises(InputError, match="edge init"):
        open_store(find_config("sim-belt"))
    (tmp_path / "line.yaml").write_text(TEXT)
    (tmp_path / "line.calibration.yaml").write_text(FORMAT_1)
    with pytest.raises(InputError, match="does not name it"):
        open_store(tmp_path / "line.yaml")
