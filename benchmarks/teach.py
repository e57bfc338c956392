"""Measures `edge teach`: accuracy from all and from 20 examples a class, anomaly AUROC, and time.

    python benchmarks/teach.py ../shared/data [accuracy] [few] [anomaly] [time] [--sets NAME...]

Each set has `teach` and `test` directories of class directories. "oyster-bags" is cut from that dataset's boxes: its
last day is the test side.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import mannwhitneyu

from edge.inference.classifier import open_classifier
from edge.inference.classifier_crops import crop_item
from edge.inference.classifier_locator import frame_photo
from edge.sources.image_files import list_images, read_image

DRAW_COUNT = 5
FEW_EXAMPLE_COUNT = 20
OYSTER_CLASSES = ("big", "nfound", "small")
OYSTER_PHOTO_STEP = 3


def run_edge(*arguments):
    command = [sys.executable, "-m", "edge.tools", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def teach_and_classify(examples, test_directory, work_directory):
    """Return the report of `edge teach`, and the rows of `edge classify`, each with its true class."""
    model = work_directory / "model.onnx"
    report = run_edge("teach", examples, "--output", model)
    rows = run_edge("classify", test_directory, "--classifier", model)["items"]
    return report, [{**row, "class": row["file"].partition("/")[0]} for row in rows]


def compute_accuracy(rows):
    return np.mean([row["label"] == row["class"] for row in rows])


def measure_accuracy(directory, work_directory):
    report, rows = teach_and_classify(directory / "teach", directory / "test", work_directory)
    return (
        f"test {compute_accuracy(rows):.1%} of {len(rows)}; cross-validated {report['accuracy']:.1%} of "
        f"{report['photos']} in {report['groups']} groups; background alone {report['background_accuracy']:.0%}; "
        f"framing {report['framing']}"
    )


def measure_few_examples(directory, work_directory):
    accuracies = []
    for seed in range(DRAW_COUNT):
        generator = np.random.default_rng(seed)
        examples = work_directory / f"{directory.name}-draw{seed}"
        for class_directory in sorted((directory / "teach").iterdir()):
            (examples / class_directory.name).mkdir(parents=True)
            for path in generator.choice(list_images(class_directory), FEW_EXAMPLE_COUNT, replace=False):
                (examples / class_directory.name / path.name).symlink_to(path.resolve())
        accuracies.append(compute_accuracy(teach_and_classify(examples, directory / "test", work_directory)[1]))
    return f"mean {np.mean(accuracies):.1%} of " + ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)


def measure_anomaly(directory, work_directory):
    if not (directory / "teach/good").is_dir():
        return "no class named good"
    _, rows = teach_and_classify(directory / "teach/good", directory / "test", work_directory)
    good, bad = (np.array([row["anomaly_score"] for row in rows if row["class"] == name]) for name in ("good", "bad"))
    auroc = mannwhitneyu(bad, good).statistic / (len(good) * len(bad))
    return f"AUROC {auroc:.3f}; false rejects {(good > 0.5).mean():.1%}, false accepts {(bad <= 0.5).mean():.1%}"


def measure_time(directory, work_directory):
    model = work_directory / "model.onnx"
    start_s = time.perf_counter()
    photo_count = run_edge("teach", directory / "teach", "--output", model)["photos"]
    teaching_s = time.perf_counter() - start_s
    cv2.setNumThreads(1)
    classifier = open_classifier(model, 1)
    side_px = classifier.spec.input_px
    images = [frame_photo(read_image(path), "item", 200) for path in list_images(directory / "teach")]
    durations_s = []
    for image in images:
        start_s = time.perf_counter()
        classifier.compute_probabilities([crop_item(image, np.array([20.0, 20, 180, 180]), side_px)])
        durations_s.append(time.perf_counter() - start_s)
    return (
        f"{photo_count} photos taught in {teaching_s:.1f} s; {1000 * np.median(durations_s):.2f} ms a crop on one core"
    )


def cut_oyster_boxes(source, target):
    """Write the boxes of every OYSTER_PHOTO_STEP-th photo as tight crops, and return `target`."""
    paths = sorted(source.glob("*/images/*.jpg"), key=lambda path: path.name)[::OYSTER_PHOTO_STEP]
    last_day = paths[-1].name.split("_")[1]
    for path in paths:
        image = read_image(path)
        labels = (path.parent.parent / "labels" / f"{path.stem}.txt").read_text().splitlines()
        for index, (class_id, *box) in enumerate(line.split() for line in labels if len(line.split()) == 5):
            centre_px, size_px = np.array(box, float).reshape(2, 2) * image.shape[1::-1]
            left, top, right, bottom = np.concatenate([centre_px - size_px / 2, centre_px + size_px / 2]).clip(0)
            side = "test" if last_day in path.name else "teach"
            directory = target / side / OYSTER_CLASSES[int(class_id)]
            directory.mkdir(parents=True, exist_ok=True)
            crop = image[int(top) : int(bottom) + 1, int(left) : int(right) + 1]
            cv2.imwrite(str(directory / f"{path.stem}-{index}.png"), crop)
    return target


MEASUREMENTS = {
    "accuracy": measure_accuracy,
    "few": measure_few_examples,
    "anomaly": measure_anomaly,
    "time": measure_time,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("measurements", nargs="+", choices=list(MEASUREMENTS))
    parser.add_argument("--sets", nargs="+", default=["lemons", "coffee-beans"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        for name in arguments.sets:
            directory = arguments.data / name
            if name == "oyster-bags":
                directory = cut_oyster_boxes(directory, work_directory / name)
            for measurement in arguments.measurements:
                print(f"{name}, {measurement}: {MEASUREMENTS[measurement](directory, work_directory)}", flush=True)


if __name__ == "__main__":
    main()
