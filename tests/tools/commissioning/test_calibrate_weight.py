"""`edge calibrate weight`."""

import cv2
import numpy as np
import pytest

from edge import Grader
from edge.config.load import load_config
from edge.core.errors import InputError
from edge.tools.commissioning.calibration.weight import run_weight_step
from edge.tools.commissioning.calibration.weight_fit import fit_weight_model
from edge.tools.commissioning.calibration.weight_lists import parse_typed_weights, read_weight_file
from support.produce_photos import render_ellipses

SIZES_MM = [(62, 46), (52, 40), (57, 43), (64, 48)]
WEIGHTS_G = [round(0.9 * np.pi / 6 * length * breadth**2 / 1000, 1) for length, breadth in SIZES_MM]
CENTRES_PX = [(70, 66), (200, 55), (80, 170), (220, 160)]


@pytest.fixture
def config_path(tmp_path):
    ellipses = [(centre, size, 30, (150, 190, 230)) for centre, size in zip(CENTRES_PX, SIZES_MM, strict=True)]
    cv2.imwrite(str(tmp_path / "tray.png"), render_ellipses(ellipses))
    (tmp_path / "single").mkdir()
    for number, ellipse in enumerate(ellipses, 8):
        cv2.imwrite(str(tmp_path / f"single/egg{number}.png"), render_ellipses([ellipse]))
    (tmp_path / "c.yaml").write_text("model: {path: blobs}\ncamera: {px_per_mm: 1}\ngrades: [{name: A, from_g: 1}]\n")
    return tmp_path / "c.yaml"


@pytest.mark.parametrize("photos", ["tray.png", "single", None])
def test_fitted_model_is_stored_and_gives_the_weights(config_path, photos):
    directory = config_path.parent
    rows = [f"EGG{number};{weight_g}".replace(".", ",") for number, weight_g in enumerate(WEIGHTS_G, 8)]
    (directory / "w.csv").write_text("\n".join(["Photo;Weight (g)", *reversed(rows)]))
    weights = ",".join(map(str, WEIGHTS_G)) if photos else str(directory / "w.csv")
    report = run_weight_step(str(config_path), [directory / photos] if photos else [], [weights], None)
    assert report.values["density_g_cm3"] == pytest.approx(0.9, rel=0.02)
    assert report.values["error_pct"] < 1
    items = Grader(config_path).grade_image(directory / "tray.png")
    assert sorted(item.features["weight_g"] for item in items) == pytest.approx(sorted(WEIGHTS_G), rel=0.01)
    config_path.write_text(config_path.read_text() + "weight: {density_g_cm3: 2}\n")
    with pytest.raises(InputError, match="changed since it was calibrated"):
        load_config(config_path)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("61,39,50", r"weights \(3\) do not match the items found \(4 in tray.png\)"),
        ("61,390,50,69", "tray.png item 2 is listed as 390 g"),
        ("0.061,0.039,0.05,0.069", "Check that they are in grams"),
        ("61,-39,50,69", "not a weight"),
    ],
)
def test_implausible_weights_change_nothing(config_path, weights, message):
    before = config_path.read_bytes()
    with pytest.raises(InputError, match=message):
        run_weight_step(str(config_path), [config_path.parent / "tray.png"], [weights], None)
    assert config_path.read_bytes() == before
    assert not config_path.with_name("c.calibration.yaml").exists()


def test_error_is_cross_validated_and_the_exponent_needs_enough_items():
    model, predictions_g = fit_weight_model(np.full(3, 1000.0), np.array([1.0, 1.0, 1.21]))
    assert (model.exponent, *predictions_g) == pytest.approx((1, 1.1, 1.1, 1))
    volumes_cm3 = np.linspace(30, 300, 12)
    model, _ = fit_weight_model(1000 * volumes_cm3, 1.5 * volumes_cm3**0.9)
    assert (model.density_g_cm3, model.exponent) == pytest.approx((1.5, 0.9))


@pytest.mark.parametrize(
    "arguments", [["61.5,58,70"], ["61.5, 58, 70"], ["61,5; 58; 70"], ["61,5", "58", "70"], ["61.5 g,58g, 0.07 kg"]]
)
def test_typed_weights(arguments):
    assert [entry.weight_g for entry in parse_typed_weights(arguments)] == pytest.approx([61.5, 58, 70])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,weight_g\na.jpg,61.5\nb.jpg,58\n", "utf-8"),
        ("a.jpg,61.5\r\nb.jpg,58", "utf-8-sig"),
        ("sep=;\nEgg weights;;\n;;\nNo;Weight [kg];Photo\n1;0,0615;a.jpg\n2;0,058;b.jpg\nTotal;0,1195;\n", "utf-8"),
        ('Image\tMass\na.jpg\t61.5 g\n\nb.jpg\t"58"\n', "utf-16"),
        ('Datei,Gewicht\na.jpg,"61,5"\nb.jpg,58\n', "utf-8"),
    ],
)
def test_spreadsheet_forms_give_the_same_entries(tmp_path, text, encoding):
    (tmp_path / "w.csv").write_bytes(text.encode(encoding))
    entries = [(entry.file_name, round(entry.weight_g, 6)) for entry in read_weight_file(tmp_path / "w.csv")]
    assert entries == [("a.jpg", 61.5), ("b.jpg", 58)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,weight\na.jpg,61,5\n", "w.csv:2 has more cells"),
        ('file,weight\na.jpg,"1,250"\n', "ambiguous"),
        ("file,weight\na.jpg,5\nb.jpg,\n", "w.csv:3: '' is not a weight"),
        ("a.jpg,1,61\n", "which column"),
        ("", "has no weights"),
    ],
)
def test_ambiguous_file_is_refused(tmp_path, text, message):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_weight_file(tmp_path / "w.csv")
