"""Compare the time per photo of `--model blobs` with PlantCV's threshold and size analysis, on the potato photos.

    python benchmarks/versus_plantcv.py PYTHON_WITH_PLANTCV [--passes 3]

Each side runs in a process of its own, and reads and analyses every photo after one untimed photo. PlantCV's channel
and threshold are chosen for these photos. Exits 1 if Edge Grader takes more than half of PlantCV's time.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

PHOTOS = Path(__file__).resolve().parents[2] / "shared" / "data" / "potatoes"
MAX_TIME_RATIO = 0.5

EDGE_SETUP = """
from edge import Grader
grader = Grader(model="blobs")
def count_items(path):
    return len(grader.grade_image(path))
"""
PLANTCV_SETUP = """
from plantcv import plantcv as pcv
def count_items(path):
    pcv.outputs.clear()
    image, _, _ = pcv.readimage(path)
    mask = pcv.threshold.otsu(pcv.rgb2gray_lab(image, "l"), object_type="dark")
    mask = pcv.fill(mask, size=3000)
    labels, count = pcv.create_labels(mask)
    pcv.analyze.size(image, labels, n_labels=count)
    return int(count)
"""
TIME_PHOTOS = """
import json, sys, time
pass_count, paths = int(sys.argv[1]), sys.argv[2:]
count_items(paths[0])
wall_s, cpu_s = time.perf_counter(), time.process_time()
for _ in range(pass_count):
    counts = [count_items(path) for path in paths]
wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
print(json.dumps([1000 * wall_s / pass_count / len(paths), 1000 * cpu_s / pass_count / len(paths), counts]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="an interpreter that has plantcv")
    parser.add_argument("--passes", type=int, default=3)
    arguments = parser.parse_args()
    paths = sorted(map(str, PHOTOS.glob("*.jpg"))) or sys.exit(f"There are no photos in {PHOTOS}.")
    times_ms = []
    print("| Program | Time per photo | CPU time | Counts |\n|---|---|---|---|")
    for name, python, setup in (
        ("Edge Grader", sys.executable, EDGE_SETUP),
        ("PlantCV", arguments.python, PLANTCV_SETUP),
    ):
        output = subprocess.check_output([python, "-c", setup + TIME_PHOTOS, str(arguments.passes), *paths], text=True)
        wall_ms, cpu_ms, counts = json.loads(output.splitlines()[-1])
        times_ms.append(wall_ms)
        print(f"| {name} | {wall_ms:.0f} ms | {cpu_ms:.0f} ms | {' '.join(map(str, counts))} |")
    ratio = times_ms[0] / times_ms[1]
    print(f"Time ratio: {ratio:.2f} (target: at most {MAX_TIME_RATIO})")
    sys.exit(ratio > MAX_TIME_RATIO)


if __name__ == "__main__":
    main()
