"""Accuracy of `--model blobs` on rendered seeds of known size: python benchmarks/blobs.py [--scale 3] [--seeds 3]"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge import Grader

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.seed_scenes import SCENES, UNSOLVED_SCENES, match_outlines, measure_feret_diameters, render_scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=3, help="of the 640x480 scenes and their items")
    parser.add_argument("--seeds", type=int, default=3, help="photos per scene")
    arguments = parser.parse_args()
    grader = Grader(model="blobs")
    print("| Scene | Items | Found | Extra | Median length error | Median breadth error |\n|---|---|---|---|---|---|")
    for name, scene in (SCENES | UNSOLVED_SCENES).items():
        width_px, height_px = (round(side_px * arguments.scale) for side_px in scene.size_px)
        scaled = replace(scene, size_px=(width_px, height_px), length_px=scene.length_px * arguments.scale)
        ratios = []
        true_count = detected_count = 0
        for seed in range(100, 100 + arguments.seeds):  # development used the seeds from 0
            image, outlines = render_scene(scaled, seed)
            items = grader.grade_image(image)
            true_count += len(outlines)
            detected_count += len(items)
            for outline_index, item_index in match_outlines(outlines, [item.centre_px for item in items]):
                sizes_px = [items[item_index].get_number(feature) for feature in ("length_px", "breadth_px")]
                ratios.append(np.array(sizes_px) / measure_feret_diameters(outlines[outline_index]))
        errors = " | ".join(f"{error:.1%}" for error in np.median(np.abs(np.reshape(ratios, (-1, 2)) - 1), axis=0))
        print(f"| {name} | {true_count} | {len(ratios)} | {detected_count - len(ratios)} | {errors} |")


if __name__ == "__main__":
    main()
