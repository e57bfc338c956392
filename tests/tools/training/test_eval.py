"""`edge eval`, and the statistics of `edge study`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edge.config.model import ModelConfig
from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.sources.image_files import read_image
from edge.tools.common.figures import create_figure_file
from edge.tools.training.dataset.images import LabelledImage
from edge.tools.training.dataset.reading import read_dataset
from edge.tools.training.evaluation.model_evaluator import ModelEvaluator
from edge.tools.training.evaluation.scores import compute_metrics
from edge.tools.training.significance import compare_with_baseline, compute_welch_p_value
from support.datasets import format_yolo, write_image, write_text_file
from support.models import ULTRALYTICS_METADATA, write_model


def create_labelled_image(boxes_px, class_ids, size_px=(200, 100)):
    return LabelledImage(Path(), size_px, np.array(boxes_px).reshape(-1, 4) / (size_px * 2), np.array(class_ids, int))


def create_detections(*rows):
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(int))


def test_all_metrics_of_a_known_case():
    images = [
        create_labelled_image([[0, 0, 40, 40], [50, 0, 90, 40], [100, 0, 140, 40]], [0, 0, 1]),
        create_labelled_image([], []),
    ]
    boxes = [
        # Correct, wrong class, low score.
        create_detections([0, 0, 40, 40, 0.9, 0], [100, 0, 150, 40, 0.7, 0], [50, 0, 90, 40, 0.2, 0]),
        create_detections([0, 0, 9, 9, 0.8, 0]),  # false positive
    ]
    metrics = compute_metrics(images, boxes, ["big", "small", "absent"], 0.25)
    big = metrics.by_class["big"]
    assert (big["precision"], big["recall"], big["f1"]) == pytest.approx((1 / 3, 1 / 2, 2 / 5))
    assert big["map50"] == big["map50_95"] == pytest.approx((51 * 1 + 50 * 0.5) / 101)
    assert (metrics.by_class["small"]["map50"], metrics.by_class["absent"]["map50"]) == (0, None)
    assert metrics.overall["map50"] == pytest.approx(big["map50"] / 2)
    assert metrics.confusion == [[1, 0, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert metrics.centre_deviation_pct == pytest.approx((0 + 100 * 5 / 200) / 2)
    assert metrics.diameter_error_pct == pytest.approx((0 + 25) / 2)
    assert metrics.best_least_score == 0.15


def test_map50_95_counts_the_thresholds_that_a_loose_box_passes():
    metrics = compute_metrics(
        [create_labelled_image([[0, 0, 100, 50]], [0])], [create_detections([0, 0, 72, 50, 0.9, 0])], ["big"], 0.25
    )
    assert (metrics.overall["map50"], metrics.overall["map50_95"]) == pytest.approx((1, 0.5))


def test_no_detections_score_zero_and_dense_images_are_not_truncated():
    corners = np.array([(x, y) for x in range(0, 200, 10) for y in range(0, 80, 5)])
    bed = create_labelled_image(np.hstack([corners, corners + 4]), [0] * 320)
    perfect = Detections(bed.boxes_px, np.full(320, 0.9), bed.class_ids)
    assert compute_metrics([bed], [perfect], ["cap"], 0.25).overall["map50"] == pytest.approx(1)
    empty_metrics = compute_metrics([bed], [create_detections()], ["cap"], 0.25)
    assert (empty_metrics.overall["map50"], empty_metrics.confusion, empty_metrics.diameter_error_pct) == (
        0,
        [[0, 320], [0, 0]],
        None,
    )


@pytest.fixture
def workspace(tmp_path):
    """Return a directory with a dataset, and a model with reversed class IDs and a low score for the small item."""
    boxes = [("big", (16, 16, 48, 48)), ("small", (80, 80, 112, 112))]
    write_image(tmp_path / "data" / "test" / "a.png", boxes=boxes, size_px=(128, 128))
    write_text_file(tmp_path / "data" / "test" / "a.txt", format_yolo(boxes, (128, 128)))
    write_text_file(tmp_path / "data" / "data.yaml", "names: [big, small]")
    metadata = {
        **ULTRALYTICS_METADATA,
        "names": "{0: 'Small', 1: 'Big'}",
        "edge": '{"least_score": 0.5, "layout": "yolov8"}',
    }
    write_model(tmp_path / "m.onnx", [[16, 16, 16, 16, 0, 0.9], [48, 48, 16, 16, 0.005, 0]], metadata)
    return tmp_path


def test_eval_matches_classes_by_name_uses_low_scores_and_needs_no_torch(workspace):
    program = (
        "import sys; sys.modules.update(torch=None, ultralytics=None); from edge.tools.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "eval", "m.onnx", "data", "--json"]
    result = json.loads(subprocess.check_output(command, cwd=workspace))
    assert (result["split"], result["least_score"], result["recall"]) == ("test", 0.5, 0.5)
    assert result["map50_95"] == pytest.approx(1)
    assert result["confusion"] == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]
    assert [read_image(workspace / path).std() > 10 for path in result["pictures"].values()] == [True, True]


@pytest.mark.parametrize("layout", ["yolov8", "yolov5"])
def test_map_counts_second_best_class_and_line_map_does_not(workspace, layout):
    objectness = [1] if layout == "yolov5" else []
    # The big item's best class is small.
    rows = [[16, 16, 16, 16, *objectness, 0.9, 0.6], [48, 48, 16, 16, *objectness, 0.95, 0]]
    metadata = {**ULTRALYTICS_METADATA, "names": "['small', 'big']", "edge": json.dumps({"layout": layout})}
    model = write_model(workspace / "unsure.onnx", rows, metadata, is_fields_first=layout == "yolov8")
    dataset = read_dataset(workspace / "data")
    big = ModelEvaluator(ModelConfig(path=model)).evaluate_images(dataset.images, dataset.class_names).by_class["big"]
    assert (big["map50"], big["line_map50"], big["recall"]) == (pytest.approx(1), 0, 0)


def test_model_with_different_classes_is_rejected(workspace):
    dataset = read_dataset(workspace / "data")
    model = ModelEvaluator(ModelConfig(path=workspace / "m.onnx", class_names=("cap", "stem")))
    with pytest.raises(InputError, match="finds cap, stem, but the labels are of big, small"):
        model.evaluate_images(dataset.images, dataset.class_names)


@pytest.mark.parametrize(("count", "t", "p"), [(2, 4.303, 0.05), (3, 2.776, 0.05), (3, 4.604, 0.01), (6, 1.812, 0.1)])
def test_p_value_matches_student_t_table(count, t, p):
    first = np.arange(count, dtype=float)
    assert compute_welch_p_value(first, first + t * np.sqrt(2 * first.var(ddof=1) / count)) == pytest.approx(
        p, rel=0.005
    )


def test_comparison_limits_false_positives_and_detects_large_differences():
    rng = np.random.default_rng(0)
    studies = [compare_with_baseline(rows[0], rows[1:]) for rows in rng.normal(0.6, 0.05, (200, 7, 3)).tolist()]
    assert np.mean([any(verdict != "no difference" for verdict, _ in study) for study in studies]) <= 0.05
    others = [[0.8, 0.81, 0.82], [0.2, 0.21, 0.22], [0.49, 0.53, 0.55]]
    assert [verdict for verdict, _ in compare_with_baseline([0.5, 0.51, 0.52], others)] == [
        "better",
        "worse",
        "no difference",
    ]
    assert compare_with_baseline([0.5], [[0.9]]) == [("unknown with one seed", None)]


def test_a_name_with_dollar_signs_stays_text_in_a_caption(tmp_path):
    with create_figure_file(tmp_path / "figure.svg", "$5_#1 and $6") as figure:
        figure.subplots()
    assert "$5_#1 and $6" in (tmp_path / "figure.svg").read_text()
