"""Synthetic inputs: images of bright discs, a detector for them that needs no training, and minimal configs."""

import json

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH_PX, HEIGHT_PX = 320, 256
DISCS = ((70, 70, 20), (170, 160, 34), (260, 70, 27))  # x, y and radius in pixels

GRADES = """
grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}
"""
LINE_CAMERA = """
camera:
  width_px: 640
  height_px: 480
  height_mm: 280
  lens: {focal_px: 440}
  zone: {left_px: 160, right_px: 480, top_px: 160, bottom_px: 320}
"""
CONFIGS = {
    "belt": f"""machine: belt{GRADES}{LINE_CAMERA}
belt:
  speed_mm_s: 260
  lane_width_mm: 65
  stepper: {{step_pin: 32, steps_per_mm: 40}}
  encoder: {{pin: 7, counts_per_mm: 2}}
gates:
  - {{grade: L, distance_mm: 320, pins: [11]}}
  - {{grade: M, distance_mm: 440, pins: [16]}}
  - {{grade: S, distance_mm: 560, pins: [22]}}
safety: {{estop_pin: 38, start_pin: 37, stop_pin: 40}}
recipes: [{{name: Coarse, grades: [{{name: S, under_mm: 40}}, {{name: L, from_mm: 40}}]}}]
""",
    "hanger": f"""machine: hanger{GRADES}{LINE_CAMERA}
belt: {{speed_mm_s: 400, stepper: {{step_pin: 32, steps_per_mm: 20}}}}
hangers: {{pitch_mm: 100, sensor_pin: 37}}
channels:
  - {{grade: S, hangers: 4, pin: 11}}
  - {{grade: M, hangers: 5, pin: 12, full_pin: 21}}
  - {{grade: L, hangers: 6, pin: 15}}
""",
    "shelf": f"""machine: shelf{GRADES}
camera: {{width_px: 640, height_px: 480, px_per_mm: 2}}
shelf: {{harvest_mm: 20}}
""",
    "disc-shelf": f"""machine: shelf{GRADES}
model: {{path: discs.onnx}}
camera: {{width_px: {WIDTH_PX}, height_px: {HEIGHT_PX}, px_per_mm: 2}}
shelf: {{harvest_mm: 34, every_min: 60}}
""",
    "discs": f"model: {{path: discs.onnx}}{GRADES}camera: {{px_per_mm: 2}}\n",
}


def draw_discs(discs=DISCS, shift_px=0):
    """Return a BGR image of `discs` on a dark texture, all shifted right by `shift_px` with wraparound."""
    noise = np.random.RandomState(0).randint(20, 100, (HEIGHT_PX // 32, WIDTH_PX // 32)).astype(np.uint8)
    image = cv2.resize(noise, (WIDTH_PX, HEIGHT_PX), interpolation=cv2.INTER_NEAREST)
    for x_px, y_px, radius_px in discs:
        cv2.circle(image, (x_px, y_px), radius_px, 230, cv2.FILLED, cv2.LINE_AA)
    return cv2.cvtColor(np.roll(image, shift_px, axis=1), cv2.COLOR_GRAY2BGR)


def write_video(path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 30, (WIDTH_PX, HEIGHT_PX))
    for index in range(40):
        writer.write(draw_discs(shift_px=6 * index))
    writer.release()


def write_dataset(directory):
    """Write a YOLO dataset of one labelled image for each of six days."""
    for name in ("images", "labels"):
        (directory / name).mkdir(parents=True)
    (directory / "data.yaml").write_text("names: [disc]\n")
    for day in range(1, 7):
        discs = [(x_px + 4 * day, y_px + 8 * day, radius_px) for x_px, y_px, radius_px in DISCS]
        boxes = [(x / WIDTH_PX, y / HEIGHT_PX, 2 * r / WIDTH_PX, 2 * r / HEIGHT_PX) for x, y, r in discs]
        stem = f"2026030{day}-120000"
        cv2.imwrite(str(directory / "images" / f"{stem}.png"), draw_discs(discs))
        (directory / "labels" / f"{stem}.txt").write_text("".join("0 {} {} {} {}\n".format(*box) for box in boxes))


def write_disc_model(path):
    """Write a YOLOv8-layout model that boxes isolated bright discs by the area and centroid in a sliding window."""
    stride_px, window_px = 8, 81
    x_px, y_px = np.meshgrid(np.arange(WIDTH_PX) + 0.5, np.arange(HEIGHT_PX) + 0.5)
    coordinates = np.stack([x_px, y_px])[None]
    constants = {
        "threshold": 0.7,
        "coordinates": coordinates,
        "anchors": coordinates[:, :, ::stride_px, ::stride_px],
        "epsilon": 1e-9,
        "area_to_squared_diameter": 4 * window_px**2 / np.pi,
        "max_offset_px": 5,
        "min_diameter_px": 16,
        "confidence": 0.9,
    }
    pooling = {
        "kernel_shape": [window_px] * 2,
        "strides": [stride_px] * 2,
        "pads": [window_px // 2] * 4,
        "count_include_pad": 1,
    }
    node = helper.make_node
    nodes = [
        node("ReduceMean", ["images"], ["gray"], axes=[1]),
        node("Greater", ["gray", "threshold"], ["is_bright"]),
        node("Cast", ["is_bright"], ["mask"], to=TensorProto.FLOAT),
        node("AveragePool", ["mask"], ["area"], **pooling),
        node("Mul", ["mask", "coordinates"], ["masked_coordinates"]),
        node("AveragePool", ["masked_coordinates"], ["moments"], **pooling),
        node("Add", ["area", "epsilon"], ["divisor"]),
        node("Div", ["moments", "divisor"], ["centroid"]),
        node("Mul", ["area", "area_to_squared_diameter"], ["squared_diameter"]),
        node("Sqrt", ["squared_diameter"], ["diameter"]),
        node("Sub", ["centroid", "anchors"], ["offset"]),
        node("ReduceL2", ["offset"], ["distance"], axes=[1]),
        node("Less", ["distance", "max_offset_px"], ["is_centred"]),
        node("Greater", ["diameter", "min_diameter_px"], ["is_large"]),
        node("And", ["is_centred", "is_large"], ["is_centred_and_large"]),
        node("MaxPool", ["mask"], ["is_on_disc"], kernel_shape=[1, 1], strides=[stride_px] * 2),
        node("Cast", ["is_centred_and_large"], ["is_candidate"], to=TensorProto.FLOAT),
        node("Mul", ["is_candidate", "is_on_disc"], ["is_disc"]),
        node("Mul", ["is_disc", "confidence"], ["score"]),
        node("Concat", ["centroid", "diameter", "diameter", "score"], ["fields"], axis=1),
        node("Reshape", ["fields", "output_shape"], ["output0"]),
    ]
    output_shape = [1, 5, WIDTH_PX * HEIGHT_PX // stride_px**2]
    tensors = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()]
    graph = helper.make_graph(
        nodes,
        "discs",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, HEIGHT_PX, WIDTH_PX])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, output_shape)],
        [*tensors, numpy_helper.from_array(np.array(output_shape, np.int64), "output_shape")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    preprocessing = {"format": 1, "channels": "rgb", "layout": "yolov8", "least_score": 0.5}
    helper.set_model_props(model, {"names": "{0: 'disc'}", "edge": json.dumps(preprocessing)})
    onnx.save(model, path)
