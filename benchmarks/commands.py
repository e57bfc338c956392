"""Time each offline command from start to exit, on a small and a large input, and print a Markdown table.

The first run creates the inputs in DIRECTORY, from the simulator and the real photos in ../shared/data. They take
200 MB, and `channels` writes 1 GB more while it runs. Each small case runs once before it is timed, to compile kernels.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
OYSTER_MODEL = ROOT / "tests" / "fixtures" / "oysters.onnx"
BOARD_FLAGS = "--square-mm 24 --board-mm 4"
CASES = [  # (input description, command line); {} is the input directory
    ("", "--help"),
    ("", "init mine"),
    ("`sim-belt`", "check sim-belt"),
    ("with 40 more recipes", "check {}/recipes.yaml"),
    ("a shelf", "service {}/shelf.yaml"),
    ("a shelf with no pins", "off {}/shelf.yaml"),
    ("`sim-belt`, simulated", "selftest sim-belt --simulate"),
    ("1 photo of a bed, 1280x720", "detect {}/beds/000.jpg --px-per-mm 2 --csv out.csv"),
    ("200 photos", "detect {}/beds --px-per-mm 2 --csv out.csv"),
    ("2 s of belt, 640x480", "grade {}/2.mp4 --px-per-mm 1.7 --csv out.csv"),
    ("5 minutes", "grade {}/300.mp4 --px-per-mm 1.7 --csv out.csv"),
    ("1 photo, 1280x720", "channels gggau {}/beds/000.jpg out.png"),
    ("1,104 photos, 640x640", "channels gggau {}/bags-3 out"),
    ("37 photos, 640x640", "split {}/bags-0 out"),
    ("3,680 photos", "split {}/bags-10 out"),
    ("4 test photos of 37", "eval {oysters} {}/bags-0 --split test"),
    ("370 of 3,680", "eval {oysters} {}/bags-10 --split test"),
    ("5 photos, INT8 for the CPU", "build --target cpu --images {}/five"),
    ("2,530 photos, of which it takes 250", "build --target cpu --images {}/bags-10/train"),
    ("10 frames", "bench --video {}/2.mp4 --frames 10 --warmup 0 --repeats 1"),
    ("1,000 frames", "bench --video {}/2.mp4 --frames 1000 --repeats 1"),
    ("17 photos, 640x480", f"calibrate camera camera.yaml {{}}/views-1 --on-belt {{}}/views-1/belt {BOARD_FLAGS}"),
    ("73 photos, 1920x1440", f"calibrate camera camera.yaml {{}}/views-3 --on-belt {{}}/views-3/belt {BOARD_FLAGS}"),
]


def create_symlink(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    target.symlink_to(source)


def create_photos(directory):
    beds = sorted((DATA / "button-beds").glob("*.jpg"))
    for number in range(200):  # copies, because `detect` deduplicates symlinks to the same file
        (directory / "beds").mkdir(exist_ok=True)
        shutil.copyfile(beds[number % len(beds)], directory / "beds" / f"{number:03}.jpg")
    for bed in beds:
        create_symlink(bed, directory / "five" / bed.name)
    bags = sorted((DATA / "oyster-bags").glob("*/images/*.jpg"))
    for copies, image_paths in ((0, bags[::10]), (3, bags * 3), (10, bags * 10)):
        root = directory / f"bags-{copies}"
        for number, photo in enumerate(image_paths):
            split_directory = photo.parents[1]
            stem = f"{number}-{photo.stem}"
            create_symlink(photo, root / split_directory.name / "images" / f"{stem}.jpg")
            create_symlink(
                split_directory / "labels" / f"{photo.stem}.txt", root / split_directory.name / "labels" / f"{stem}.txt"
            )
        shutil.copyfile(DATA / "oyster-bags" / "data.yaml", root / "data.yaml")


def create_videos(directory, machine):
    import cv2
    import numpy as np

    from edge.sim.run import render_still_image

    strip = np.hstack([render_still_image(machine, seed) for seed in (0, 1, 2, 3, 0)])
    for seconds in (2, 300):
        writer = cv2.VideoWriter(str(directory / f"{seconds}.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
        for frame in range(30 * seconds):
            left_px = -8 * frame % (4 * 640)
            writer.write(np.ascontiguousarray(strip[:, left_px : left_px + 640]))
        writer.release()


def create_calibration_views(directory, machine):
    import cv2

    sys.path.insert(0, str(ROOT / "tests"))
    from support import calibration_fixtures

    truth = calibration_fixtures.misalign_camera(machine)
    targets = [target for seed in range(5) for target in calibration_fixtures.generate_handheld_targets(seed)]
    handheld_images = calibration_fixtures.capture_target_images(truth, targets)
    belt_images = calibration_fixtures.capture_target_images(truth, calibration_fixtures.create_belt_targets())
    for scale, count in ((1, 14), (3, 70)):
        (directory / f"views-{scale}" / "belt").mkdir(parents=True)
        for subdirectory, photos in (("", handheld_images[:count]), ("belt", belt_images)):
            for number, photo in enumerate(photos):
                enlarged = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
                cv2.imwrite(str(directory / f"views-{scale}" / subdirectory / f"{number:02}.jpg"), enlarged)


def create_inputs(directory):
    from edge.config.load import find_config, load_machine

    directory.mkdir(parents=True)
    rules = "[{{name: S, under_mm: {0}}}, {{name: M, from_mm: {0}, to_mm: 45}}, {{name: L, above_mm: 45}}]"
    recipes = "".join(f"  - {{name: r{n}, grades: {rules.format(20 + n / 10)}}}\n" for n in range(40))
    (directory / "recipes.yaml").write_text(
        find_config("sim-belt").read_text().replace("\nrecipes:\n", f"\nrecipes:\n{recipes}")
    )
    camera = "camera: {width_px: 1280, height_px: 720, px_per_mm: 2}"
    (directory / "shelf.yaml").write_text(f"machine: shelf\n{camera}\nshelf: {{photos: beds, harvest_mm: 40}}\n")
    create_photos(directory)
    create_videos(directory, load_machine("sim-belt"))
    create_calibration_views(directory, load_machine("sim-belt"))


def time_command(arguments, directory):
    """Run `edge` with `arguments`, and return its wall time in s, CPU time in s and peak memory in MB."""
    with TemporaryDirectory(dir=directory) as working_directory:
        Path(working_directory, "camera.yaml").write_text("items: {looks: 3}\n")
        started_s = time.perf_counter()
        command = [sys.executable, "-m", "edge.tools", *arguments]
        process = subprocess.Popen(
            command, cwd=working_directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_s
    if status:
        sys.exit(f"edge {' '.join(arguments)} failed:\n{output}")
    return wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("commands", nargs="*", help="time only these commands")
    options = parser.parse_args()
    directory = options.directory.resolve()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    if not directory.exists():  # a separate process, so that the timed commands do not inherit its peak memory
        process = multiprocessing.Process(target=create_inputs, args=(directory,))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"The inputs could not be created. Remove {directory} before trying again.")
    print("| Command | Input | Seconds | CPU seconds | Peak MB |\n|---|---|--:|--:|--:|")
    previous_name = None
    for description, command_line in CASES:
        arguments = [word.format(directory, oysters=OYSTER_MODEL) for word in command_line.split()]
        name = arguments[0]
        if options.commands and name.lstrip("-") not in options.commands:
            continue
        if name != previous_name:
            time_command(arguments, directory)
        wall_s, cpu_s, peak_mb = time_command(arguments, directory)
        label = f"`{name}`" if name != previous_name else ""
        print(f"| {label} | {description} | {wall_s:.2f} | {cpu_s:.2f} | {peak_mb:.0f} |", flush=True)
        previous_name = name


if __name__ == "__main__":
    main()
