"""Grade the items on a belt from your own frames, here those of an OpenCV capture.

Usage: python examples/grade_camera.py CAMERA_INDEX_OR_VIDEO PX_PER_MM
"""

import sys
import time

import cv2

from edge import Grader, Item


def print_items(items: list[Item]) -> None:
    for item in items:
        print(f"{item.time_s:.2f} s: grade {item.grade}, {item.diameter_mm} mm")


source = sys.argv[1]
capture = cv2.VideoCapture(int(source)) if source.isdigit() else cv2.VideoCapture(source)
if not capture.isOpened():
    sys.exit(f"Cannot open {source}.")
grader = Grader(px_per_mm=float(sys.argv[2]))
start_s = time.monotonic()
try:
    while True:
        has_frame, bgr = capture.read()
        if not has_frame:
            break
        time_s = time.monotonic() - start_s if source.isdigit() else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        print_items(grader.process_frame(bgr, time_s))
finally:
    capture.release()
    print_items(grader.flush())  # the items that are still in view
