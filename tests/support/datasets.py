"""A small labelled dataset, with writers for each label format."""

import json

import numpy as np
from PIL import Image

WIDTH_PX, HEIGHT_PX = 80, 60
CLASS_NAMES = ("big", "small")
BOXES = [("big", (8, 6, 40, 30)), ("small", (50, 36, 70, 54))]
DAYS = ("20250210", "20250211", "20250212")
FILE_STEMS = [f"bed_{day}_{number}" for day, count in zip(DAYS, (7, 2, 1), strict=True) for number in range(count)]


def write_image(path, seed=0, boxes=BOXES, size_px=(WIDTH_PX, HEIGHT_PX), **save_options):
    """Write dark noise with a white patch in each big box and a gray patch in each small box."""
    pixels = np.random.default_rng(seed).integers(0, 90, (size_px[1] // 10, size_px[0] // 10, 3), np.uint8)
    pixels = np.array(Image.fromarray(pixels).resize(size_px))
    for name, (left, top, right, bottom) in boxes:
        pixels[top:bottom, left:right] = 255 if name == "big" else 150
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **save_options)
    return path


def write_text_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def format_yolo(boxes=BOXES, size=(WIDTH_PX, HEIGHT_PX)):
    rows = [
        (CLASS_NAMES.index(name), (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0) for name, (x0, y0, x1, y1) in boxes
    ]
    return "".join(f"{c} {x / size[0]} {y / size[1]} {w / size[0]} {h / size[1]}\n" for c, x, y, w, h in rows)


def format_labelme(name, boxes=BOXES, size=(WIDTH_PX, HEIGHT_PX)):
    shapes = [{"label": label, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for label, box in boxes]
    document = {"shapes": shapes, "imagePath": f"..\\photos\\{name}", "imageWidth": size[0], "imageHeight": size[1]}
    return json.dumps(document, indent=1)


def format_voc(name, boxes=BOXES, size=(WIDTH_PX, HEIGHT_PX)):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    items = "".join(f"<object><name>{n}</name><bndbox>{corners.format(*box)}</bndbox></object>\n" for n, box in boxes)
    size = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{name}</filename>{size}\n{items}</annotation>"


def format_coco(names, boxes=BOXES, size=(WIDTH_PX, HEIGHT_PX)):
    images = [{"id": i, "file_name": name, "width": size[0], "height": size[1]} for i, name in enumerate(names)]
    annotations = [
        {"image_id": i, "category_id": 3 + 2 * CLASS_NAMES.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for i in range(len(names))
        for name, (x0, y0, x1, y1) in boxes
    ]
    categories = [{"id": 0, "name": "project"}, {"id": 3, "name": "big"}, {"id": 5, "name": "small"}]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations}, indent=1)


def write_dataset(root, format_name, stems=FILE_STEMS):
    for seed, stem in enumerate(stems):
        write_image(root / "images" / f"{stem}.jpg", seed)
        if format_name == "yolo":
            write_text_file(root / "labels" / f"{stem}.txt", format_yolo())
        elif format_name == "labelme":
            write_text_file(root / "images" / f"{stem}.json", format_labelme(f"{stem}.jpg"))
        elif format_name == "voc":
            write_text_file(root / "Annotations" / f"{stem}.xml", format_voc(f"{stem}.jpg"))
    if format_name == "yolo":
        write_text_file(root / "data.yaml", "names: [big, small]\n")
    elif format_name == "coco":
        write_text_file(root / "annotations" / "all.json", format_coco([f"{stem}.jpg" for stem in stems]))
    return root
