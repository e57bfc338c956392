"""`edge eval` with mapped and ignored classes, a minimum size, polygons and blob analysis."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from edge.core.detections import Detections
from edge.core.errors import InputError
from edge.tools.training.dataset.images import LabelledImage
from edge.tools.training.evaluation.selection import ItemSelector, SelectionOptions
from support.cli_parameters import invoke_cli, invoke_cli_json
from support.datasets import write_text_file

LABEL_SCALE = 1.05  # the polygons are this much larger than the items


def test_ignored_items_are_neither_missed_nor_false_positives():
    labels_px = np.array([[0, 0, 20, 20], [30, 0, 60, 30], [70, 0, 89, 19]])  # scored, ignored class, too small
    image = LabelledImage(
        Path(), (100, 100), labels_px / 100, np.array([0, 1, 0]), ignored_boxes=np.array([[0, 0.7, 1, 1]])
    )
    is_kept_by_box = {
        (0, 0, 19, 19): True,  # under the minimum size, but its label is not
        (30, 0, 60, 30): False,
        (70, 0, 91, 21): False,  # over the minimum size, but its label is not
        (0, 40, 10, 50): False,
        (30, 35, 60, 65): True,
        (30, 72, 55, 97): False,  # in the ignored region
    }
    detections = Detections(np.array(list(is_kept_by_box), float), np.ones(6), np.zeros(6, int))
    selector = ItemSelector(["cap", "Stem"], ["cap"], SelectionOptions(ignored_classes=["stem"], min_size_px=20))
    assert selector.class_names == ("cap",)
    assert selector.select_labels(image).boxes_px.tolist() == [[0, 0, 20, 20]]
    assert selector.select_detections(image, detections).boxes_px.tolist() == [
        list(box) for box, is_kept in is_kept_by_box.items() if is_kept
    ]


def test_mapping_merges_the_classes_of_labels_and_model():
    selector = ItemSelector(["big", "small"], ["small", "big"], SelectionOptions([("BIG", "cap"), ("small", "Cap")]))
    assert (selector.class_names, selector.merges_model_classes, selector.notes) == (("cap",), True, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SelectionOptions([("bgi", "cap")]), "--map-class names 'bgi'"),
        (SelectionOptions(ignored_classes=["stem"]), "--ignore-class names 'stem'"),
        (SelectionOptions(ignored_classes=["big", "small"]), "every class of the labels"),
        (SelectionOptions(ignored_classes=["cap"]), "every class of the model"),
    ],
)
def test_invalid_selection_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        ItemSelector(["big", "small"], ["cap"], options)


def test_following_the_class_advice_scores_blobs_against_polygons(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = np.full((200, 300, 3), 40, np.uint8)
    angles_rad = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    lines = []
    for class_id, (centre_px, radii_px) in enumerate([((80, 100), (45, 45)), ((210, 90), (40, 25))]):
        cv2.ellipse(image, centre_px, radii_px, 0, 0, 360, (220, 220, 220), -1)
        offsets_px = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)]) * np.add(radii_px, 0.5) * LABEL_SCALE
        lines.append(" ".join(map(str, [class_id, *((offsets_px + centre_px + 0.5) / (300, 200)).ravel()])))
    write_text_file(Path("data/a.txt"), "\n".join(lines))
    write_text_file(Path("data/data.yaml"), "names: [round, oval]")
    cv2.imwrite("data/a.png", image)

    refusal = invoke_cli("eval blobs data")
    assert refusal.exit_code == 2
    scores = invoke_cli_json(f"eval blobs data {refusal.output.partition('add: ')[2]}")
    assert (scores["labelled"], scores["recall"], scores["precision"], list(scores["by_class"])) == (2, 1, 1, ["item"])
    sizes = scores["sizes"]["whole"]
    assert (sizes["items"], sizes["from_box_pct"]) == (2, 0)
    assert sizes["diameter_bias_pct"] == pytest.approx(100 / LABEL_SCALE - 100, abs=1)
    assert sizes["breadth_error_pct"] == pytest.approx(100 - 100 / LABEL_SCALE, abs=1)
