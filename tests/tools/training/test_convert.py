import json

import cv2
import numpy as np
import pytest
import yaml

import edge
from edge.core.errors import InputError
from edge.tools.training.dataset.channel_conversion import convert_dataset

IMAGE = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), (0, 0), 1)
LABEL = b"0 0.5 0.5 0.2 0.2\r\n"


def read_directory_contents(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.fixture
def dataset(tmp_path):
    root = tmp_path / "set"
    for split in ("train", "valid"):
        for kind in ("images", "labels"):
            (root / split / kind).mkdir(parents=True)
        (root / split / "images" / "a.v1.JPG").write_bytes(cv2.imencode(".jpg", IMAGE)[1].tobytes())
        (root / split / "labels" / "a.v1.txt").write_bytes(LABEL)
    (root / "train" / "labels.cache").write_text("stale")
    (root / "data.yaml").write_text("train: train/images\nval: valid/images\nnames: [cap]")
    return root


def convert_to_gglog(dataset, target=None):
    return convert_dataset("gglog", dataset, target or dataset.parent / "out", lambda _: None)


def test_image_is_saved_losslessly_with_gray_in_red(edge_command, tmp_path):
    cv2.imwrite(str(tmp_path / "in.png"), IMAGE)
    assert edge_command("channels", "GGCanny", "in.png", "out.png").returncode == 0
    rgb = cv2.imread(str(tmp_path / "out.png"))[..., ::-1]
    assert np.array_equal(rgb.transpose(2, 0, 1), edge.reconstruct(IMAGE, "ggcanny"))
    assert edge_command("channels", "preview", "in.png", "modes.jpg").returncode == 0
    assert cv2.imread(str(tmp_path / "modes.jpg")).shape[1] > 7 * 256


@pytest.mark.parametrize(
    ("target", "cause"),
    [("in.png", "would replace"), (".", "would replace"), ("link.png", "would replace"), ("o.jpg", "lossy")],
)
def test_source_is_never_overwritten_and_lossy_output_is_rejected(edge_command, tmp_path, target, cause):
    cv2.imwrite(str(tmp_path / "in.png"), IMAGE)
    (tmp_path / "link.png").symlink_to("in.png")
    before = read_directory_contents(tmp_path)
    result = edge_command("channels", "gggau", "in.png", target)
    assert (result.returncode, read_directory_contents(tmp_path)) == (2, before)
    assert cause in result.stderr


def test_a_dataset_keeps_its_labels_and_its_source(edge_command, dataset, tmp_path):
    before = read_directory_contents(dataset)
    assert json.loads(edge_command("channels", "gglog", "set/data.yaml", "new/out", "--json").stdout)["photos"] == 2
    after = read_directory_contents(tmp_path / "new/out")
    assert read_directory_contents(dataset) == before
    assert after.keys() == {"data.yaml"} | {
        f"{split}/{name}" for split in ("train", "valid") for name in ("images/a.v1.png", "labels/a.v1.txt")
    }
    assert after["valid/labels/a.v1.txt"] == LABEL
    planes = cv2.imread(str(tmp_path / "new/out/valid/images/a.v1.png")).transpose(2, 0, 1)[::-1]
    assert np.array_equal(planes, edge.reconstruct(cv2.imread(str(dataset / "valid/images/a.v1.JPG")), "gglog"))


@pytest.mark.parametrize(
    "listing",
    [
        "train: ../train/images\nval: ../valid/images",
        "train: C:\\Users\\x\\set\\train\\images\r\nval: C:/Users/x/set/valid/images/",
        "path: {root}\ntrain: train/images\nval: [valid/images]\ntest:",
        "\ufeffpath: ../datasets/set\ntrain: ./train/images\nval: {root}/valid/images\ndownload: get.sh",
    ],
    ids=["Roboflow", "Windows", "absolute root", "mixed"],
)
def test_rewritten_listing_refers_to_converted_images(dataset, listing):
    (dataset / "data.yaml").write_text(listing.format(root=dataset) + "\nnames: [no, 01, 菇]", encoding="utf-8")
    written = yaml.load((convert_to_gglog(dataset).target / "data.yaml").read_bytes(), yaml.BaseLoader)
    assert written == {
        "train": "train/images",
        "val": "valid/images",
        "names": ["no", "01", "菇"],
        "edge_channels": "gglog",
    }


def test_image_lists_are_rewritten(dataset):
    (dataset / "data.yaml").write_text("train: train.txt\nval: valid/images\ntest: gone/images\nnames: [cap]")
    (dataset / "train.txt").write_text(f"{dataset}/train/images/a.v1.JPG\n\n./valid/images/a.v1.JPG\n")
    result = convert_to_gglog(dataset)
    assert (result.target / "train.txt").read_text() == "./train/images/a.v1.png\n./valid/images/a.v1.png\n"
    assert "gone/images" in result.notes[0]


def test_a_listing_without_names_is_still_rewritten_and_other_yaml_is_copied(dataset):
    (dataset / "data.yaml").write_text(f"path: {dataset}\ntrain: train/images\nnc: 1")
    (dataset / "classes.yaml").write_text("- cap")
    written = read_directory_contents(convert_to_gglog(dataset).target)
    assert (written["data.yaml"], written["classes.yaml"]) == (
        b"train: train/images\nnc: 1\nedge_channels: gglog\n",
        b"- cap",
    )


@pytest.mark.parametrize(("val", "cause"), [("../other/valid/images", "outside it"), ("/gone/train", "same images")])
def test_split_path_that_resolves_to_other_images_is_rejected(dataset, val, cause):
    (dataset.parent / "other/valid/images").mkdir(parents=True)
    (dataset / "data.yaml").write_text(f"train: train/images\nval: {val}\nnames: [cap]")
    with pytest.raises(InputError, match=cause):
        convert_to_gglog(dataset)


def test_conversion_that_would_lose_or_corrupt_data_is_rejected(dataset, tmp_path):
    for target, cause in ((dataset, "inside"), (dataset / "train/new", "inside"), (tmp_path, "already exists")):
        with pytest.raises(InputError, match=cause):
            convert_to_gglog(dataset, target)
    with pytest.raises(InputError, match="already has gglog"):
        convert_to_gglog(convert_to_gglog(dataset).target, tmp_path / "twice")
    cv2.imwrite(str(dataset / "train/images/a.v1.png"), IMAGE)
    with pytest.raises(InputError, match="share one label"):
        convert_to_gglog(dataset, tmp_path / "clash")
    assert {path.name for path in tmp_path.iterdir()} == {"set", "out"}


def test_damaged_image_is_reported_and_others_are_converted(dataset):
    (dataset / "train/images/b.jpg").write_bytes(b"")
    (dataset / "train/loop").symlink_to(dataset)
    result = convert_to_gglog(dataset)
    assert result.photos == 2
    assert "b.jpg is empty" in result.errors[0]
