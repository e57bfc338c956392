"""`edge teach` and `edge classify`, with a tiny backbone and no network."""

import csv
import json
import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edge.core.errors import InputError
from edge.inference.classifier import convert_to_tensor
from edge.inference.classifier_locator import frame_photo
from edge.tools.teaching.annotation import draw_heat_map
from edge.tools.teaching.backbone import load_backbone
from edge.tools.teaching.examples import list_examples, load_examples
from edge.tools.teaching.features import create_session
from edge.tools.teaching.folds import assign_folds, group_near_duplicates
from edge.tools.teaching.graph import GraphBuilder
from edge.tools.teaching.linear_head import fit_linear_head
from edge.tools.teaching.report import create_report
from edge.tools.teaching.teaching import teach_classifier
from support.classifiers import COLOURS_BGR, draw_item, write_backbone, write_examples
from support.cli_parameters import invoke_cli

INPUT_PX = 64
BELT_BGR = (140, 70, 20)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbones") / "tiny")


def ignore_progress(*_arguments):
    pass


def teach(backbone, *directories):
    examples = load_examples(list_examples(directories), INPUT_PX, ignore_progress)
    return teach_classifier(examples, load_backbone(str(backbone)), ignore_progress, view_count=8)


def run_model(taught, photos):
    crops = [frame_photo(photo, taught.examples.framing, INPUT_PX) for photo in photos]
    return create_session(taught.model).run(None, {"images": convert_to_tensor(crops)})


def test_commands_teach_three_classes_and_label_new_photos(backbone, tmp_path, edge_command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colours = {"good": "yellow", "=überreif": "red", "unripe": "green"}
    write_examples(tmp_path / "examples", colours, 4)
    (tmp_path / "examples/good/broken.jpg").write_text("not an image")
    report = json.loads(edge_command("teach", "examples", "--backbone", backbone, "--json").stdout)
    assert report["confusion_matrix"] == (4 * np.eye(3)).tolist()
    assert (report["accuracy"], report["false_accept_rate"], report["false_reject_rate"]) == (1, 0, 0)
    assert ["broken.jpg" in warning for warning in report["warnings"]] == [True]
    assert cv2.imread("quality-errors.png") is not None

    write_examples(tmp_path / "new", colours, 2, size_px=(300, 420), radius_px=50, background_bgr=BELT_BGR)
    (tmp_path / "new/empty.png").touch()
    result = invoke_cli("classify new --classifier quality.onnx --csv out.csv")
    assert (result.exit_code, "empty.png" in result.output) == (2, True)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert list(rows[0]) == ["file", "label", "score"]
    assert [row["file"].partition("/")[0] == row["label"] for row in rows] == [True] * 6


def test_mislabelled_example_is_reported_with_its_rates(backbone, tmp_path):
    write_examples(tmp_path, {"good": "yellow", "bad": "red"}, 19)
    cv2.imwrite(str(tmp_path / "bad/wrong.png"), draw_item(COLOURS_BGR["yellow"], 999))
    report = create_report(teach(backbone, tmp_path))
    assert [(entry["file"], entry["label"]) for entry in report["wrong"]] == [(str(tmp_path / "bad/wrong.png"), "good")]
    assert (report["false_accept_rate"], report["false_reject_rate"], report["warnings"]) == (0.05, 0, [])


def test_predictive_background_gives_a_warning(backbone, tmp_path):
    write_examples(tmp_path, {"good": "yellow"}, 6)
    write_examples(tmp_path, {"bad": "red"}, 6, background_bgr=(170, 160, 150))
    assert ["background alone" in warning for warning in teach(backbone, tmp_path).warnings] == [True]


def test_whole_photos_are_used_if_only_size_separates_the_classes(backbone, tmp_path):
    for name, margin_px in {"small": 50, "large": 0}.items():
        (tmp_path / name).mkdir()
        for index in range(10):
            image = draw_item(COLOURS_BGR["red"], index + margin_px, (160, 160), 55)
            cv2.imwrite(str(tmp_path / name / f"{index}.png"), np.pad(image, [(margin_px,) * 2] * 2 + [(0, 0)], "edge"))
    report = create_report(teach(backbone, tmp_path))
    assert (report["framing"], report["accuracy"]) == ("whole", 1)


def test_one_class_flags_and_locates_what_is_unusual(backbone, tmp_path):
    taught = teach(backbone, write_examples(tmp_path, {"good": "yellow"}, 12))
    good = [draw_item(COLOURS_BGR["yellow"], seed, radius_px=36) for seed in range(500, 505)]
    # Blue, because the random backbone's response to a black spot is at the threshold.
    spotted = [cv2.circle(photo.copy(), (48, 54), 6, (200, 40, 20), -1) for photo in good]
    probabilities, heat_maps = run_model(taught, [*good, draw_item(COLOURS_BGR["red"], 0), *spotted])
    assert taught.labels == ("good", "unusual")
    assert probabilities.argmax(axis=1).tolist() == [0] * 5 + [1] * 6
    crop = frame_photo(spotted[-1], "item", INPUT_PX)
    redness = draw_heat_map(np.zeros_like(crop), heat_maps[-1, 0])[..., 2]
    spot_px = np.argwhere(crop[..., 2] < 50).mean(axis=0)
    assert np.argwhere(redness == redness.max()).mean(axis=0) == pytest.approx(spot_px, abs=8)


def test_flipped_and_recompressed_copies_share_a_fold():
    originals = [frame_photo(draw_item(COLOURS_BGR["red"], seed), "item", INPUT_PX) for seed in range(10)]
    copies = [cv2.imdecode(cv2.imencode(".jpg", np.rot90(crop[::-1]))[1], cv2.IMREAD_COLOR) for crop in originals]
    class_ids = np.zeros(20, int)
    groups = group_near_duplicates(originals + copies, np.eye(20), class_ids)
    folds = assign_folds(groups, class_ids)
    assert len(set(groups)) == 10
    assert folds[:10].tolist() == folds[10:].tolist()
    assert np.bincount(folds).tolist() == [4] * 5


def test_copies_of_one_photo_give_a_warning(backbone, tmp_path):
    write_examples(tmp_path, {"good": "yellow", "bad": "red"}, 3)
    for name in ("1.png", "2.png"):
        shutil.copyfile(tmp_path / "bad/0.png", tmp_path / "bad" / name)
    assert any("of bad are near-duplicates" in warning for warning in teach(backbone, tmp_path).warnings)


def predict_with_head(draw_vectors, class_ids, test_ids):
    """Fit a head to generated features, and return the labels that its ONNX graph gives to new ones."""
    head, _ = fit_linear_head(draw_vectors(class_ids), class_ids, assign_folds(np.arange(len(class_ids)), class_ids))
    graph = GraphBuilder(2)
    features = SimpleNamespace(graph=graph, vector=graph.add_node("Flatten", "images"))
    session = create_session(graph.create_model(head.add_to_graph(features)))
    return session.run(None, {"images": draw_vectors(test_ids).reshape(-1, 3, 2, 2).astype(np.float32)})[0].argmax(1)


def test_head_does_not_favour_the_larger_class():
    generator = np.random.default_rng(0)
    class_ids, test_ids = np.repeat([0, 1], [300, 20]), np.repeat([0, 1], 300)
    predicted_ids = predict_with_head(
        lambda ids: generator.normal(size=(len(ids), 1, 12)) + 0.8 * ids[:, None, None], class_ids, test_ids
    )
    assert min((predicted_ids[test_ids == class_id] == class_id).mean() for class_id in (0, 1)) > 0.75


def test_head_fits_a_class_on_both_sides_of_another():
    generator = np.random.default_rng(0)

    def draw_vectors(ids):
        return generator.normal(size=(len(ids), 1, 12)) + (3 * ids * generator.choice([-1, 1], len(ids)))[:, None, None]

    class_ids = np.repeat([0, 1], 60)
    assert (predict_with_head(draw_vectors, class_ids, class_ids) == class_ids).mean() > 0.95


def test_directories_merge_by_class_and_stray_files_are_reported(tmp_path):
    write_examples(tmp_path / "first", {"good": "yellow", "bad": "red"}, 3)
    write_examples(tmp_path / "second", {"Good/monday": "yellow", ".thumbnails": "red"}, 2)
    (tmp_path / "second/bruised").mkdir()
    shutil.copy(tmp_path / "first/bad/0.png", tmp_path / "first")
    listing = list_examples([tmp_path / "first", tmp_path / "second"])
    assert {name: len(paths) for name, paths in listing.paths_by_class.items()} == {"bad": 3, "good": 5}
    assert len(listing.warnings) == 2


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("absent", "no directory absent"),
        ("few", "Class bad has 2"),
        ("examples --output quality.engine", "must end in .onnx"),
        ("examples --backbone ./absent/backbone", "no directory ./absent/backbone"),
        ("examples --backbone few", "config.json"),
    ],
)
def test_invalid_input_is_refused(tmp_path, monkeypatch, arguments, expected_text):
    monkeypatch.chdir(tmp_path)
    write_examples(tmp_path / "few", {"bad": "red"}, 2)
    write_examples(tmp_path / "examples", {"good": "red"}, 3)
    result = invoke_cli(f"teach {arguments}")
    assert (result.exit_code, expected_text in result.output) == (2, True), result.output
    assert not list(tmp_path.glob("quality*"))


def test_unsupported_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "vit_small"}')
    with pytest.raises(InputError, match="mobilenetv3_large_100"):
        load_backbone(str(tmp_path))
