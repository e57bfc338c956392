"""Dataset reading, and `edge split`."""

import json
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge.core.errors import InputError
from edge.sources.image_files import read_image
from edge.tools.training.dataset import duplicates, writing
from edge.tools.training.dataset.days import parse_date
from edge.tools.training.dataset.images import SPLIT_NAMES, Dataset, LabelledImage
from edge.tools.training.dataset.reading import read_dataset
from edge.tools.training.dataset.splitting import assign_dates_to_splits, generate_leakage_warnings, split_dataset
from edge.tools.training.job import TrainingJob
from edge.tools.training.recipe import TrainingRecipe
from support.datasets import (
    BOXES,
    CLASS_NAMES,
    FILE_STEMS,
    HEIGHT_PX,
    WIDTH_PX,
    format_coco,
    format_labelme,
    format_voc,
    format_yolo,
    write_dataset,
    write_image,
    write_text_file,
)

FORMATS = ("yolo", "labelme", "voc", "coco")
CORNERS = np.array([box for _, box in BOXES])


def assert_matches_sample(dataset, count=10):
    assert (dataset.class_names, len(dataset.images)) == (CLASS_NAMES, count)
    for image in dataset.images:
        np.testing.assert_allclose(image.boxes_px, CORNERS, atol=1e-3)
        assert image.class_ids.tolist() == [0, 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_and_encoding_gives_the_same_boxes(tmp_path, format_name, encoding):
    root = write_dataset(tmp_path / "Pilze ü", format_name)
    assert_matches_sample(clean := read_dataset(root))
    assert (clean.format, clean.notes) == (format_name, [])

    for path in [path for path in root.rglob("*.*") if path.suffix != ".jpg"]:
        text = path.read_text().replace("\n", "\r\n")
        if path.suffix == ".txt":
            text = text.replace(".", ",").replace(" ", "\t") + "\r\n"
        if path.stem == FILE_STEMS[-1]:
            text = text.replace("big", " BIG")
        path.write_text(text, encoding=encoding)
    (root / "images" / f"{FILE_STEMS[0]}.jpg").rename(root / "images" / f"{FILE_STEMS[0].upper()}.JPG")
    for stray in ("images/._a.jpg", "images/Thumbs.db", "__MACOSX/b.jpg", "README.txt", "notes.json", "labels.cache"):
        write_text_file(root / stray, "stray")
    write_text_file(root / "images" / "@eaDir" / f"{FILE_STEMS[1]}.jpg" / "SYNOPHOTO_THUMB_S.jpg", "stray")
    write_text_file(root / "cvat.xml", "<annotations><version>1.1</version></annotations>")
    write_text_file(root / "notes.yaml", "\tnot: [valid")
    assert_matches_sample(read_dataset(root))


@pytest.mark.parametrize(
    ("format_name", "old", "new", "message"),
    [
        ("yolo", "\n1 ", "\n2 ", r"\.txt:2 has class 2, but class IDs range from 0 to 1"),
        ("yolo", "\n1 ", "\n1 0.9 ", r"\.txt:2 has 6 fields"),
        ("yolo", "0 0.3 ", "0 nan ", r"\.txt:1 'nan' is not a number"),
        ("yolo", "0 0.3 ", "0 24 ", r"\.txt:1 is in pixels"),
        ("yolo", "0 0.3 ", "0 1.3 ", r"\.txt:1 lies outside"),
        ("yolo", " 0.4 ", " 0 ", r"\.txt:1 has no area"),
        ("voc", "<xmax>70</xmax>", "", r"\.xml:3 \(box 2\) has no 'xmax'"),
        ("voc", "<xmax>70", "<xmax>7", r"\.xml:3 \(box 2\) has no area"),
        ("voc", "</annotation>", "", r"\.xml:4 is not valid XML"),
        ("voc", "<height>60", "<height>80", r"\.xml: the labels are for an image of 80x80"),
        ("labelme", '"small"', '""', r"\.json:18 \(box 2\) has no class"),
        ("labelme", '"rectangle"', '"point"', r"\.json:4 \(box 1\) .*a point does not enclose"),
        ("labelme", '"small",', '"small"', r"\.json:19 is not valid JSON"),
        ("coco", '"category_id": 5', '"category_id": 4', r"all\.json:\d+ \(box 2\) .*no category 4"),
        ("coco", f"{FILE_STEMS[0]}.jpg", "gone.jpg", r"all\.json: there is no image gone\.jpg"),
    ],
)
def test_invalid_label_is_reported_by_line_and_excludes_only_its_image(tmp_path, format_name, old, new, message):
    write_dataset(tmp_path, format_name)
    path = next(path for path in tmp_path.rglob("*.*") if path.stem in (FILE_STEMS[0], "all") and path.suffix != ".jpg")
    assert old in path.read_text()
    write_text_file(path, path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)
    assert_matches_sample(read_dataset(tmp_path, skip_invalid=True), len(FILE_STEMS) - 1)


@pytest.mark.parametrize("format_name", FORMATS[1:])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.4, 0.95])
def test_truncated_label_file_is_reported(tmp_path, format_name, kept_fraction):
    write_dataset(tmp_path, format_name, FILE_STEMS[:2])
    path = next(path for path in tmp_path.rglob("*.*") if path.stem in (FILE_STEMS[0], "all") and path.suffix != ".jpg")
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read_dataset(tmp_path)


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("format_name", "text", "cause"),
    [
        ("voc", lambda: f'<!DOCTYPE a [<!ENTITY e0 "x">{ENTITIES}]><annotation>&e12;</annotation>', "entities"),
        ("voc", lambda: "<annotation>" + "<a>" * 2_000_000, "over 4 MB"),
        ("labelme", lambda: '{"shapes": ' + "[" * 200_000, "cannot be read"),
        ("labelme", lambda: '{"shapes": [' + "[]," * 5_000_000, "10,000,000 values"),
        ("yolo", lambda: "0 0.5 0.5 0.1 0.1\n" * 250_000, "over 4 MB"),
    ],
)
def test_oversized_label_file_excludes_only_its_image(tmp_path, format_name, text, cause):
    write_dataset(tmp_path, format_name, FILE_STEMS[:2])
    write_text_file(next(path for path in tmp_path.rglob(f"{FILE_STEMS[0]}.*") if path.suffix != ".jpg"), text())
    dataset = read_dataset(tmp_path, skip_invalid=True)
    assert_matches_sample(dataset, 1)
    assert FILE_STEMS[0] in dataset.problems[0] and cause in dataset.problems[0]


def test_listing_is_parsed_leniently_but_duplicate_keys_are_rejected(tmp_path):
    for directory in ("one", "two"):
        write_image(tmp_path / directory / "a.jpg")
        write_text_file(tmp_path / directory / "a.txt", format_yolo())
    (tmp_path / "two.txt").write_text("two\\a.jpg\r\n", encoding="utf-16")
    listing = write_text_file(tmp_path / "DATA.YML", "Train:\tone\nValidation: two.txt\nNames: [on, no]\n")
    dataset = read_dataset(tmp_path)
    assert (dataset.class_names, [image.split for image in dataset.images]) == (("on", "no"), ["train", "val"])
    write_text_file(listing, listing.read_text() + "names: [no, on]")
    with pytest.raises(InputError, match=r"DATA\.YML:4 names: is also set on line 3"):
        read_dataset(tmp_path)


@pytest.fixture(scope="module")
def datasets_by_format(tmp_path_factory):
    return {
        format_name: write_dataset(tmp_path_factory.mktemp(format_name), format_name, FILE_STEMS[:1])
        for format_name in FORMATS
    }


@given(st.sampled_from(FORMATS), st.data())
def test_no_damage_to_a_label_file_crashes_the_reader(datasets_by_format, format_name, data):
    path = data.draw(
        st.sampled_from(sorted(p for p in datasets_by_format[format_name].rglob("*.*") if p.suffix != ".jpg"))
    )
    original = path.read_bytes()
    offset = data.draw(st.integers(0, len(original)))
    junk = data.draw(st.sampled_from([b"", b"null", b"[]", b"{}", b"-", b"1e999", b"\xff", b'"x"', b"0"]))
    path.write_bytes(original[:offset] + junk + original[offset + data.draw(st.integers(0, 6)) :])
    try:
        for image in read_dataset(datasets_by_format[format_name]).images:
            assert (image.boxes[:, :2] >= 0).all() and (image.boxes[:, 2:] <= 1).all()
            assert (image.boxes[:, 2:] > image.boxes[:, :2]).all()
    except InputError:
        pass
    finally:
        path.write_bytes(original)


def test_polygons_and_circles_have_bounding_boxes(tmp_path):
    write_image(tmp_path / "yolo" / "a.png")
    write_text_file(tmp_path / "yolo" / "a.txt", "0 0.1 0.2 0.5 0.1 0.3 0.5\n")
    write_text_file(tmp_path / "yolo" / "classes.txt", "big\n")
    write_image(tmp_path / "labelme" / "a.png")
    circle = {"label": "big", "shape_type": "circle", "points": [[30, 30], [33, 34]]}
    write_text_file(tmp_path / "labelme" / "a.json", json.dumps({"shapes": [circle]}))
    np.testing.assert_allclose(read_dataset(tmp_path / "yolo").images[0].boxes_px, CORNERS[:1])
    np.testing.assert_allclose(read_dataset(tmp_path / "labelme").images[0].boxes_px, [[25, 25, 35, 35]])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format_name", ["yolo", "voc", "coco ignoring the tag"])
def test_boxes_follow_exif_orientation(tmp_path, format_name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    upright = read_image(write_image(tmp_path / "in" / "a.jpg", exif=exif, quality=98))
    rows, columns = np.nonzero(upright.min(axis=2) > 220)
    upright_boxes, size = (
        [("big", (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))],
        upright.shape[1::-1],
    )
    if format_name == "yolo":
        write_text_file(tmp_path / "in" / "a.txt", format_yolo(upright_boxes, size))
        write_text_file(tmp_path / "in" / "data.yaml", "names: [big]")
    elif format_name == "voc":
        write_text_file(tmp_path / "in" / "a.xml", format_voc("a.jpg", upright_boxes, size))
    elif orientation > 4:
        write_text_file(tmp_path / "in" / "a.json", format_coco(["a.jpg"], BOXES[:1]))
    else:
        return  # the size cannot show that the tag was ignored
    dataset = read_dataset(tmp_path / "in")
    dataset.images = [LabelledImage(**{**vars(dataset.images[0]), "split": "train"})]
    writing.write_dataset(dataset, tmp_path / "out", {}, lambda _fraction: None)

    (image,) = read_dataset(tmp_path / "out").images
    np.testing.assert_allclose(image.boxes_px, [upright_boxes[0][1]], atol=0.01)
    left, top, right, bottom = upright_boxes[0][1]
    assert np.array(Image.open(image.path))[top:bottom, left:right].min() > 200  # Pillow ignores the tag
    assert not image.is_exif_rotated


def test_datasets_in_one_directory_are_merged_by_class_name(tmp_path):
    write_dataset(tmp_path / "a", "yolo")
    write_dataset(tmp_path / "b", "yolo")
    write_text_file(tmp_path / "b" / "data.yaml", "names: {0: Small, 1: Big}")
    for path in (tmp_path / "b" / "labels").iterdir():
        write_text_file(path, "".join(f"{1 - int(line[0])}{line[1:]}\n" for line in format_yolo().splitlines()))
    writing.write_dataset(split_dataset(read_dataset(tmp_path), "date"), tmp_path / "out", {}, lambda _fraction: None)
    assert_matches_sample(read_dataset(tmp_path / "out"), 2 * len(FILE_STEMS))


def test_images_with_equal_names_use_labels_of_their_own_directory(tmp_path):
    for directory, boxes in (("2025-02-10", BOXES[:1]), ("2025-02-11", BOXES[1:])):
        write_image(tmp_path / directory / "images" / "1.jpg")
        write_text_file(tmp_path / directory / "xml" / "1.xml", format_voc("1.jpg", boxes))
    assert {image.capture_date.day: image.class_ids.tolist() for image in read_dataset(tmp_path).images} == {
        10: [0],
        11: [1],
    }


@pytest.mark.parametrize("is_other_image_labelled", [True, False])
def test_orphan_label_does_not_match_image_in_another_directory(tmp_path, is_other_image_labelled):
    for name in ("monday/1", "monday/2", "tuesday/1"):
        write_image(tmp_path / f"{name}.jpg")
        write_text_file(tmp_path / f"{name}.json", format_labelme("1.jpg", BOXES[:1] if name == "monday/1" else BOXES))
    (tmp_path / "monday/1.jpg").unlink()
    if not is_other_image_labelled:
        (tmp_path / "tuesday/1.json").unlink()
    dataset = read_dataset(tmp_path, skip_invalid=True)
    assert_matches_sample(dataset, 2 if is_other_image_labelled else 1)
    assert "monday/1.json: there is no image" in dataset.problems[0]


def test_image_with_two_label_files_is_excluded(tmp_path):
    write_dataset(tmp_path, "voc")
    write_text_file(tmp_path / "A first try" / f"{FILE_STEMS[0]}.xml", format_voc(f"{FILE_STEMS[0]}.jpg", BOXES[:1]))
    assert_matches_sample(read_dataset(tmp_path, skip_invalid=True), len(FILE_STEMS) - 1)


def test_class_lists_apply_per_directory_and_must_agree_with_listing(tmp_path):
    for directory, names in (("monday", CLASS_NAMES), ("tuesday", CLASS_NAMES[::-1])):
        write_image(tmp_path / directory / "a.jpg")
        lines = format_yolo().splitlines()
        text = "".join(f"{names.index(name)}{line[1:]}\n" for name, line in zip(CLASS_NAMES, lines, strict=True))
        write_text_file(tmp_path / directory / "a.txt", text)
        write_text_file(tmp_path / directory / "classes.txt", "\n".join(names))
    assert_matches_sample(read_dataset(tmp_path), 2)
    write_dataset(tmp_path / "download", "yolo")
    assert_matches_sample(read_dataset(tmp_path), 2 + len(FILE_STEMS))
    write_text_file(tmp_path / "data.yaml", "names: [big, small]")
    with pytest.raises(InputError, match=r"big is class 0 in .*data\.yaml, but 1 in .*tuesday/classes\.txt"):
        read_dataset(tmp_path)


def test_a_listing_may_rename_the_classes_of_a_list(tmp_path):
    write_text_file(write_dataset(tmp_path, "yolo") / "labels" / "classes.txt", "gross\nklein\n")
    assert_matches_sample(read_dataset(tmp_path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "does not name"), ("nc: 2", "does not name"), ("names: [big, small]\nkpt_shape: [2, 2]", ".* keypoints")],
)
@pytest.mark.parametrize("source_name", [".", "data.yaml"])
def test_unusable_listing_is_reported(tmp_path, source_name, text, cause):
    write_text_file(write_dataset(tmp_path, "yolo", FILE_STEMS[:1]) / "data.yaml", text)
    with pytest.raises(InputError, match=rf"data\.yaml {cause}"):
        read_dataset(tmp_path / source_name)


def test_polygons_of_one_group_are_merged(tmp_path):
    parts = [("big", 1, [[8, 6], [20, 6], [8, 30]]), ("small", 1, [[50, 36], [70, 36], [50, 54]])]
    parts += [("big", 1, [[30, 6], [40, 6], [40, 20]])]
    shapes = [
        {"label": name, "group_id": group, "points": points, "shape_type": "polygon"} for name, group, points in parts
    ]
    write_text_file(write_image(tmp_path / "a.png").with_suffix(".json"), json.dumps({"shapes": shapes}))
    assert_matches_sample(read_dataset(tmp_path), 1)


def test_unnamed_category_is_not_a_class(tmp_path):
    write_dataset(tmp_path, "coco")
    write_text_file(
        write_image(tmp_path / "b.jpg").with_name("more.json"), format_coco(["b.jpg"]).replace('"small"', '""')
    )
    assert_matches_sample(read_dataset(tmp_path, skip_invalid=True))


def test_leakage_warning_for_train_images_or_shared_dates(tmp_path):
    dataset = read_dataset(write_dataset(tmp_path, "yolo"))
    by_date, at_random = split_dataset(dataset, "date"), split_dataset(dataset, "random")
    assert list(generate_leakage_warnings(by_date, by_date.get_split("test"))) == []
    assert "7 evaluated images are in train" in next(generate_leakage_warnings(by_date, by_date.images))
    assert "Train and test both contain 2025-02-10" in next(
        generate_leakage_warnings(at_random, at_random.get_split("test"))
    )


def test_names_are_unicode_normalised(tmp_path):
    for number, (on_disk, in_label) in enumerate([("e\u0301", "\u00e9"), ("\u00e9", "e\u0301")]):
        write_image(tmp_path / f"{on_disk}{number}.jpg")
        write_text_file(tmp_path / f"{number}.xml", format_voc(f"{in_label}{number}.jpg", [(in_label, BOXES[0][1])]))
    dataset = read_dataset(tmp_path)
    assert (dataset.class_names, len(dataset.images)) == (("\u00e9",), 2)


def test_ambiguous_or_already_converted_dataset_is_rejected(tmp_path):
    write_dataset(tmp_path, "yolo")
    write_text_file(tmp_path / "images" / f"{FILE_STEMS[0]}.json", format_labelme(f"{FILE_STEMS[0]}.jpg"))
    with pytest.raises(InputError, match=r"yolo .* and labelme .*--format"):
        read_dataset(tmp_path)
    labelled = read_dataset(tmp_path, "labelme")
    assert_matches_sample(labelled, 1)
    assert "9 images are not labelled" in labelled.notes[0]
    assert read_dataset(tmp_path / "data.yaml", "labelme").format == "labelme"
    write_text_file(tmp_path / "data.yaml", "names: [big, small]\nedge_channels: gggau")
    with pytest.raises(InputError, match="already has gggau"):
        read_dataset(tmp_path, "yolo")


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("WIN_20250211_17_47_40_Pro_jpg.rf.20240101aa.jpg", date(2025, 2, 11)),
        ("PXL_20250211174740123.jpg", date(2025, 2, 11)),
        ("2025:02:11 17:47:40", date(2025, 2, 11)),
        ("cam2_2025-02-11T1747.png", date(2025, 2, 11)),
        ("a_jpg.rf.ab20240101cd.jpg", None),
        ("11-02-2025.jpg", None),
        ("20251341.jpg", None),
        ("1720250211.jpg", None),
    ],
)
def test_parse_date(text, day):
    assert parse_date(text) == day


def test_date_split_falls_back_to_exif_and_rejects_undated_images(tmp_path):
    write_dataset(tmp_path, "yolo", [*FILE_STEMS, "IMG_0001"])
    with pytest.raises(InputError, match=r"1 of 11 images have no date .*IMG_0001"):
        split_dataset(read_dataset(tmp_path), "date")
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2025:02:12 08:00:00"
    write_image(tmp_path / "images" / "IMG_0001.jpg", exif=exif)
    assert "IMG_0001" in [image.path.stem for image in split_dataset(read_dataset(tmp_path), "date").get_split("test")]


@given(st.lists(st.integers(1, 500), min_size=3, max_size=25))
def test_each_split_is_a_contiguous_date_range(counts):
    days = [date(2025, 1, 1) + timedelta(number) for number in range(len(counts))]
    split_by_date = assign_dates_to_splits(Counter(dict(zip(days, counts, strict=True))))
    splits = [split_by_date[day] for day in days]
    assert set(splits) == set(SPLIT_NAMES)
    assert splits == sorted(splits, key=splits.index)
    assert sum(count for count, split in zip(counts, splits, strict=True) if split == "train") >= sum(counts) / 3


@pytest.mark.parametrize(
    ("counts", "expected_splits"),
    [
        ([10] * 20, ["train"] * 14 + ["val"] * 3 + ["test"] * 3),
        ([27, 240, 101], ["val", "train", "test"]),
        ([10, 10, 300], ["val", "test", "train"]),
    ],
)
def test_newest_dates_are_test_split_unless_train_would_be_too_small(counts, expected_splits):
    days = Counter({date(2025, 1, 1 + number): count for number, count in enumerate(counts)})
    assert list(assign_dates_to_splits(days).values()) == expected_splits


def test_random_split_has_the_papers_sizes_and_is_deterministic():
    images = [
        LabelledImage(Path(f"{n}.jpg"), (WIDTH_PX, HEIGHT_PX), np.empty((0, 4)), np.empty(0, int)) for n in range(555)
    ]
    first, again, other = (
        [
            (image.path, image.split)
            for image in split_dataset(Dataset(Path(), "yolo", CLASS_NAMES, ordered_images), "random", seed).images
        ]
        for ordered_images, seed in ((images, 42), (images[::-1], 42), (images, 1))
    )
    assert Counter(split for _, split in first) == {"train": 388, "val": 83, "test": 84}
    assert first == again != other


def test_dimmed_copy_is_a_duplicate_but_image_with_new_item_is_not(tmp_path):
    write_text_file(tmp_path / "data.yaml", "names: [big, small]")
    original = write_image(tmp_path / "train" / "a.jpg")
    write_image(tmp_path / "test" / "new item.jpg", boxes=[*BOXES, ("big", (60, 0, 68, 8))])
    write_image(tmp_path / "val" / "dimmer.jpg")
    Image.open(original).point(lambda level: 0.6 * level).save(tmp_path / "val" / "dimmer.jpg", quality=60)
    for image in list(tmp_path.rglob("*.jpg")):
        write_text_file(image.with_suffix(".txt"), format_yolo())
    dataset = read_dataset(tmp_path)
    thumbnails = duplicates.compute_thumbnails(dataset, lambda _fraction: None)
    assert [duplicates.count_leaked_images(dataset, thumbnails, split) for split in ("val", "test")] == [1, 0]


def test_split_writes_atomically_and_preserves_its_source(tmp_path, edge_command):
    source = write_dataset(tmp_path / "in", "voc")
    damaged = source / "images" / f"{FILE_STEMS[0]}.jpg"
    damaged.write_bytes(damaged.read_bytes()[:-300])
    before = {path: path.read_bytes() for path in source.rglob("*.*")}
    rejected = edge_command("split", "in", "out")
    assert (rejected.returncode, damaged.name in rejected.stderr, (tmp_path / "out").exists()) == (2, True, False)

    result = json.loads(edge_command("split", "in", "out", "--skip-bad", "--json").stdout)
    assert [result[split]["days"] for split in SPLIT_NAMES] == [["2025-02-10"], ["2025-02-11"], ["2025-02-12"]]
    moved = read_dataset((tmp_path / "out").rename(tmp_path / "moved"))
    assert_matches_sample(moved, len(FILE_STEMS) - 1)
    assert [len(moved.get_split(split)) for split in SPLIT_NAMES] == [6, 2, 1]
    assert "already exists" in edge_command("split", "in", "moved").stderr
    assert "inside" in edge_command("split", "in", "in/out").stderr
    assert before == {path: path.read_bytes() for path in source.rglob("*.*")}


def test_training_warns_of_unused_images_and_empty_val_split(tmp_path):
    write_dataset(tmp_path, "yolo", [f"train/{FILE_STEMS[0]}", f"added later/{FILE_STEMS[1]}"])
    write_text_file(tmp_path / "data.yaml", "names: [big, small]\ntrain: images/train")
    unused, unscored = TrainingJob(read_dataset(tmp_path), TrainingRecipe(), tmp_path / "m.onnx").generate_warnings()
    assert "added later" in unused and "val split has no boxes" in unscored


def test_unmodified_roboflow_export(shared):
    dataset = read_dataset(shared / "data" / "oyster-bags")
    assert [len(dataset.get_split(split)) for split in SPLIT_NAMES] == [253, 78, 37]
    assert dataset.count_boxes(dataset.images) == {"big": 867, "nfound": 829, "small": 288}
    by_date, at_random = split_dataset(dataset, "date"), split_dataset(dataset, "random")
    assert [{image.capture_date.day for image in by_date.get_split(split)} for split in SPLIT_NAMES] == [
        {11},
        {10},
        {12},
    ]
    thumbnails = duplicates.compute_thumbnails(dataset, lambda _fraction: None)
    assert duplicates.count_leaked_images(by_date, thumbnails, "test") == 0
    assert duplicates.count_leaked_images(at_random, thumbnails, "test") > 40
