"""The exports of labelling tools, polygons, and augmented copies."""

import json
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_mask

from edge.core.errors import InputError
from edge.tools.training.dataset.images import Dataset, LabelledImage
from edge.tools.training.dataset.masks import trace_mask_regions
from edge.tools.training.dataset.reading import read_dataset
from edge.tools.training.dataset.shapes import merge_shapes
from edge.tools.training.dataset.splitting import generate_leakage_warnings, split_dataset
from edge.tools.training.dataset.writing import write_dataset as write_split_dataset
from support.datasets import (
    BOXES,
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

TRIANGLE_PX = np.array([[8, 6], [40, 12], [16, 30]])
MASK = np.zeros((HEIGHT_PX, WIDTH_PX), np.uint8)
MASK[6:30, 8:20] = MASK[20:30, 8:40] = 1  # an L, whose area is 488
MASK_BOX = [8, 6, 40, 30]


def count_runs(values):
    return [0] * int(values[0]) + [len(list(run)) for _, run in groupby(values.tolist())]


def encode_brush_mask(mask):
    """Encode as Label Studio does, with both repeated and literal runs."""
    samples = np.repeat(mask.ravel() * 255, 4).tolist()
    bits = f"{len(samples):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for value, run in groupby(samples):
        length = len(list(run))
        bits += f"111{length - 3:016b}{value:08b}" + f"000{1:03b}{value:08b}{value:08b}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


def format_cvat(shapes, name="a.jpg"):
    labels = "<labels><label><name>unused</name></label><label><name>big</name></label></labels>"
    image = f'<image id="0" name="{name}" width="80" height="60"><tag label="unused"/>{shapes}</image>'
    return f"<annotations><version>1.1</version><meta><task>{labels}</task></meta>{image}</annotations>"


def format_coco_annotation(**fields):
    document = json.loads(format_coco(["a.jpg"], BOXES[:1]))
    document["annotations"][0].update(fields)
    return json.dumps(document)


def create_result(kind="rectanglelabels", **value):
    value = value or {"x": 10, "y": 10, "width": 40, "height": 40, "rotation": 0}
    return {"type": kind, "original_width": 80, "original_height": 60, "value": {**value, kind: ["big"]}}


def create_task(*results, url="/data/upload/1/a.jpg", **annotation):
    return {"data": {"photo": url}, "annotations": [{"result": list(results), **annotation}]}


def format_label_studio(kind, **value):
    return json.dumps([create_task(create_result(kind, **value))])


def format_label_studio_min(kind, **value):
    region = {**value, kind: ["big"], "original_width": 80, "original_height": 60}
    return json.dumps([{"image": "/data/upload/1/a.jpg", "id": 1, "shapes": [region], "annotation_id": 1}])


def read_single_image(directory, text):
    write_image(directory / "images" / "a.jpg")
    write_text_file(directory / ("annotations.xml" if text.startswith("<") else "result.json"), text)
    dataset = read_dataset(directory)
    assert dataset.class_names == ("big",)
    return dataset.images[0]


ROTATED_BOX = [24 - 19.856, 18 - 18.392, 24 + 19.856, 18 + 18.392]  # MASK_BOX, turned by 30 degrees about its centre
VOC_ROTATION = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes></object>"
CVAT_RLE = ", ".join(map(str, count_runs(MASK[6:30, 8:40].ravel())))
COCO_RLE = {"size": [HEIGHT_PX, WIDTH_PX], "counts": count_runs(MASK.T.ravel())}
COMPRESSED_RLE = {**COCO_RLE, "counts": coco_mask.encode(np.asfortranarray(MASK))["counts"].decode()}
LABEL_STUDIO_SHAPES = {
    "rotated box": (
        "rectanglelabels",
        {"x": 50, "y": 10, "width": 40, "height": 40, "rotation": 30},
        [28, 6, 67.713, 42.785],
        None,
    ),
    "polygon": ("polygonlabels", {"points": (TRIANGLE_PX / (0.8, 0.6)).tolist()}, MASK_BOX, 360),
    "ellipse": (
        "ellipselabels",
        {"x": 50, "y": 50, "radiusX": 25, "radiusY": 10, "rotation": 90},
        [34, 10, 46, 50],
        377,
    ),
    "brush": ("brushlabels", {"format": "rle", "rle": encode_brush_mask(MASK)}, MASK_BOX, 488),
}
SHAPES = {
    "cvat box": (format_cvat('<box label="big" xtl="8" ytl="6" xbr="40" ybr="30" rotation="30"/>'), ROTATED_BOX, None),
    "cvat polygon": (format_cvat('<polygon label="big" points="8.0,6.0;40,12;16,30"/>'), MASK_BOX, 360),
    "cvat group": (
        format_cvat(
            '<polygon label="big" group_id="1" points="8,6;18,6;8,16"/>'
            '<polygon label="big" group_id="1" points="40,30;40,20;30,30"/>'
            '<polygon label="big" group_id="1" points="20,20;22,20;20,22"/>'
        ),
        MASK_BOX,
        102,
    ),
    "cvat ellipse": (
        format_cvat('<ellipse label="big" cx="40" cy="30" rx="20" ry="6" rotation="90"/>'),
        [34, 10, 46, 50],
        377,
    ),
    "cvat mask": (
        format_cvat(f'<mask label="big" rle="{CVAT_RLE}" left="8" top="6" width="32" height="24"/>'),
        MASK_BOX,
        488,
    ),
    "voc rotation": (format_voc("a.jpg", BOXES[:1]).replace("</object>", VOC_ROTATION), ROTATED_BOX, None),
    "coco rotation": (format_coco_annotation(segmentation=[], attributes={"rotation": 30}), ROTATED_BOX, None),
    "coco polygon": (format_coco_annotation(segmentation=[TRIANGLE_PX.ravel().tolist()]), MASK_BOX, 360),
    "coco placeholder": (format_coco_annotation(segmentation=[[]]), MASK_BOX, None),
    "coco crowd flag": (format_coco_annotation(segmentation=COCO_RLE, iscrowd=1), MASK_BOX, 488),
    "coco rotated mask": (format_coco_annotation(segmentation=COCO_RLE, attributes={"rotation": 30}), MASK_BOX, 488),
    "coco compressed mask": (format_coco_annotation(segmentation=COMPRESSED_RLE, bbox=[]), MASK_BOX, 488),
    **{
        f"{formatter.__name__} {name}": (formatter(kind, **value), box_px, area_px)
        for name, (kind, value, box_px, area_px) in LABEL_STUDIO_SHAPES.items()
        for formatter in (format_label_studio, format_label_studio_min)
    },
}


@pytest.mark.parametrize("name", SHAPES)
def test_shape_gives_its_box_and_polygon(tmp_path, name):
    text, expected_box_px, expected_area_px = SHAPES[name]
    image = read_single_image(tmp_path, text)
    np.testing.assert_allclose(image.boxes_px, [np.clip(expected_box_px, 0, None)], atol=0.01)
    areas_px = [cv2.contourArea(polygon.astype(np.float32)) for polygon in image.polygons_px]
    assert areas_px == pytest.approx([expected_area_px] if expected_area_px else [], rel=0.005)


@given(arrays(np.uint8, (7, 9), elements=st.integers(0, 1)).filter(np.any))
def test_mask_polygon_spans_exactly_the_set_pixels(mask):
    rows, columns = np.nonzero(mask)
    shape = merge_shapes(trace_mask_regions(mask))
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert [*shape.polygon.min(axis=0), *shape.polygon.max(axis=0)] == list(shape.corners) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_cvat('<polyline label="big" points="1,1;9,9"/>'), r"xml \(image a.jpg, shape 1\) .*<polyline>"),
        (format_cvat('<mask label="big" rle="0, 9" left="0" top="0" width="4" height="4"/>'), "do not add up"),
        ('<annotations><track id="0" label="big"/></annotations>', "CVAT for images"),
        (format_label_studio("keypointlabels", x=5, y=5, width=1), r"json \(image .*a.jpg, region 1\) .*keypoint"),
        (format_label_studio("brushlabels", rle=encode_brush_mask(MASK)[:30]), "truncated"),
        (SHAPES["format_label_studio polygon"][0][:-9], r"result\.json:1 is not valid JSON"),
        (format_coco_annotation(iscrowd=1), "iscrowd"),
        (format_coco_annotation(iscrowd=1, segmentation={**COCO_RLE, "counts": [0, 5, 4000, 5, 790]}), "iscrowd"),
    ],
    ids=range(8),
)
def test_unusable_shape_is_reported_with_its_file(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_single_image(tmp_path, text)


def test_label_studio_uses_only_submitted_annotations(tmp_path):
    box, other_box = create_result(), create_result(x=50, y=50, width=20, height=20)
    tasks = {
        "empty": create_task(),
        "cancelled": create_task(was_cancelled=True),
        "predicted": {"data": {}, "annotations": [], "predictions": [{"result": [box]}]},
        "revised": create_task(box, updated_at="2025-02-02"),
        "separate tags": create_task({**box, "value": {**box["value"], "rectanglelabels": []}}, box),
    }
    tasks["revised"]["annotations"] += [
        {"result": [other_box], "updated_at": "2025-02-01"},
        {"result": [], "updated_at": "2025-02-03"},
    ]
    for name, task in tasks.items():
        task["data"]["photo"] = write_image(tmp_path / f"{name}.jpg").name
    write_text_file(tmp_path / "project-1.json", json.dumps(list(tasks.values())))
    dataset = read_dataset(tmp_path)
    assert {image.path.stem: image.boxes_px.round(3).tolist() for image in dataset.images} == {
        "empty": [],
        "revised": [MASK_BOX],
        "separate tags": [MASK_BOX],
    }
    assert "2 tasks" in dataset.notes[0]


@pytest.mark.parametrize(
    "url",
    [
        f"/data/upload/3/{quote('Pilz ü (1).jpg')}",
        f"/data/upload/3/0a1b2c3d-{quote('Pilz_ü_1.jpg')}",
        f"/data/local-files/?d=shots%5C{quote('Pilz ü (1).jpg')}",
        f"https://bucket.example/shots/{quote('Pilz ü (1).jpg')}?signature=a/b.c",
    ],
)
def test_image_is_found_by_url(tmp_path, url):
    write_image(tmp_path / "Pilz ü (2).jpg")
    expected_path = write_image(tmp_path / "Pilz ü (1).jpg")
    write_text_file(tmp_path / "project.json", json.dumps([create_task(create_result(), url=url)]))
    assert [image.path for image in read_dataset(tmp_path).images] == [expected_path]


def test_date_is_not_an_upload_prefix(tmp_path):
    write_image(tmp_path / "1.jpg")
    write_text_file(tmp_path / "all.json", format_coco(["20250211-1.jpg"]))
    with pytest.raises(InputError, match="there is no image 20250211-1"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("orientation", [6, 8])
def test_label_studio_coco_of_a_rotated_photo_is_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    write_image(tmp_path / "a.jpg", exif=exif)
    document = json.loads(format_coco(["a.jpg"], BOXES[:1] * 2))
    document["annotations"][1]["segmentation"] = [TRIANGLE_PX.ravel().tolist()]
    write_text_file(tmp_path / "result.json", json.dumps(document))
    assert "ambiguous" in read_dataset(tmp_path).notes[0]

    write_text_file(tmp_path / "result.json", json.dumps({**document, "info": {"contributor": "Label Studio"}}))
    dataset = read_dataset(tmp_path)
    np.testing.assert_allclose(dataset.images[0].boxes_px[0], MASK_BOX)
    np.testing.assert_allclose(dataset.images[0].polygons[1], TRIANGLE_PX / (WIDTH_PX, HEIGHT_PX))
    assert dataset.notes == []

    write_text_file(tmp_path / "result.json", format_coco(["a.jpg"], [("big", (8, 50, 40, 75))]))
    np.testing.assert_allclose(read_dataset(tmp_path).images[0].boxes_px, [[8, 50, 40, 75]])


def test_ignore_region_is_no_class_and_makes_no_negative(tmp_path):
    ignored = ("__ignore__", (0, 0, 9, 9))
    for name, boxes in {"a": [BOXES[0], ignored, ("_background_", (0, 0, 5, 5))], "b": [ignored]}.items():
        write_text_file(write_image(tmp_path / f"{name}.jpg").with_suffix(".json"), format_labelme(name, boxes))
    dataset = read_dataset(tmp_path)
    assert (dataset.class_names, [len(image.boxes) for image in dataset.images]) == (("big",), [1])
    assert len(dataset.images[0].ignored_boxes) == 1
    assert "b.jpg; skipped" in dataset.notes[0]


@pytest.mark.parametrize("directory", ["AnnotationsVisualization", "Annotations", "Annotations/previews", "checked"])
def test_voc_previews_are_skipped(tmp_path, directory):
    write_image(tmp_path / directory / "a.jpg")
    expected_path = write_image(tmp_path / "JPEGImages" / "a.jpg")
    write_text_file(tmp_path / "Annotations" / "a.xml", format_voc("a.jpg"))
    assert [image.path for image in read_dataset(tmp_path).images] == [expected_path]


@pytest.mark.parametrize("line", ["0 0.3 0.3 0.4 0.4 0.87", "0 0.1 0.1 0.5 0.2 0.2 0.5 0.87"])
def test_yolo_score_column_is_ignored(tmp_path, line):
    write_text_file(write_dataset(tmp_path, "yolo", ["a"]) / "labels" / "a.txt", line)
    np.testing.assert_allclose(read_dataset(tmp_path).images[0].boxes_px, [MASK_BOX])


@pytest.mark.parametrize("label_name", ["my%20photo.txt", "0a1b2c3d-my_photo.txt", "my photo.jpg.txt"])
def test_yolo_label_with_an_altered_name_is_found(tmp_path, label_name):
    write_dataset(tmp_path, "yolo", ["my photo"])
    (tmp_path / "labels" / "my photo.txt").rename(tmp_path / "labels" / label_name)
    assert [len(image.boxes) for image in read_dataset(tmp_path).images] == [2]


@pytest.mark.parametrize(
    ("label_name", "text", "expected_counts"),
    [
        ("README.txt", "2025 harvest", [2, 0]),
        ("labels/renamed.txt", format_yolo(), [2]),
        ("corrected/b.txt", format_yolo(), [2]),
        ("images/b.xml", format_voc("b.jpg"), [2]),
    ],
    ids=range(4),
)
def test_image_is_not_a_negative_if_a_label_is_unmatched(tmp_path, label_name, text, expected_counts):
    write_dataset(tmp_path, "yolo", ["a"])
    write_image(tmp_path / "images" / "b.jpg")
    write_image(tmp_path / "predictions" / "a.jpg")
    write_text_file(tmp_path / label_name, text)
    assert [len(image.boxes) for image in read_dataset(tmp_path, "yolo").images] == expected_counts


def test_annotation_with_unknown_image_id_makes_no_negative(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        write_image(tmp_path / name)
    write_text_file(tmp_path / "all.json", format_coco(["a.jpg", "b.jpg"]).replace('"image_id": 1', '"image_id": 7'))
    assert [image.path.name for image in read_dataset(tmp_path, skip_invalid=True).images] == ["a.jpg"]


@pytest.mark.parametrize(("text", "message"), [("", r"classes\.txt is empty"), ("big", r"0 to 0 in .*classes\.txt")])
def test_error_names_the_class_list(tmp_path, text, message):
    (write_dataset(tmp_path, "yolo", ["a"]) / "data.yaml").unlink()
    write_text_file(tmp_path / "classes.txt", text)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_split_keeps_polygons_and_writes_uniform_lines(tmp_path):
    source = write_dataset(tmp_path / "in", "yolo", FILE_STEMS[:3])
    for path in (source / "labels").iterdir():
        write_text_file(path, "0 0.1 0.1 0.5 0.2 0.2 0.5\n" + format_yolo(BOXES[1:]))
    write_split_dataset(split_dataset(read_dataset(source), "random"), tmp_path / "out", {}, lambda _fraction: None)
    for image in read_dataset(tmp_path / "out").images:
        np.testing.assert_allclose(image.polygons_px, [TRIANGLE_PX], atol=1e-3)
        np.testing.assert_allclose(image.boxes_px, [box for _, box in BOXES], atol=1e-3)
    label_path = next((tmp_path / "out" / "labels" / "test").iterdir())
    assert [len(line.split()) for line in label_path.read_text().splitlines()] == [7, 9]


def create_dataset(stems, splits=None):
    images = [
        LabelledImage(Path(f"{stem}.jpg"), (8, 8), np.empty((0, 4)), np.empty(0, int), split)
        for stem, split in zip(stems, splits or [None] * len(stems), strict=True)
    ]
    return Dataset(Path(), "yolo", ("big",), images)


@pytest.mark.parametrize(
    "patterns",
    [
        ("p{}_jpg.rf.0a", "p{}_jpg.rf.1b", "p{}_jpg.rf.0a_jpg.rf.2c", "p{}"),
        ("p{}_aug_0", "p{}_aug_1", "p{}_hflip_rot90"),
        ("p{}x", "aug_0_p{}x", "flipped_p{}x", "p{}x - Copy"),
    ],
)
def test_augmented_copies_share_a_split(patterns):
    number_by_stem = {pattern.format(number): number for number in range(20) for pattern in patterns}
    splits_by_number = defaultdict(set)
    for image in split_dataset(create_dataset(list(number_by_stem)), "random").images:
        splits_by_number[number_by_stem[image.path.stem]].add(image.split)
    assert sorted(map(sorted, splits_by_number.values())) == [["test"]] * 3 + [["train"]] * 14 + [["val"]] * 3


def test_month_name_is_not_a_mark_of_augmentation():
    dataset = split_dataset(create_dataset([f"bed_aug_{day}" for day in range(20)]), "random")
    assert len(dataset.get_split("train")) == 14


def test_copy_of_a_train_image_gives_a_leakage_warning():
    dataset = create_dataset(["a_jpg.rf.1", "a_jpg.rf.2", "b_jpg.rf.3"], ["train", "test", "test"])
    assert "1 evaluated images are named as" in next(generate_leakage_warnings(dataset, dataset.get_split("test")))
