"""Redirects a simulated line's file access away from the real machine's data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from edge.config.schema import Machine, ShelfMachine
from edge.core.errors import InputError
from edge.shelf.pick_list import find_real_pick_list


@contextmanager
def isolate_config(config: Machine, output_directory: Path | None = None) -> Iterator[Machine]:
    """Yield a copy of `config` that names none of the real machine's directories.

    Collected frames and crops go to a temporary directory, so that timings include the collectors. A shelf uses its
    camera instead of `shelf.photos`, and writes its pick list to `output_directory` or to the temporary directory.
    """
    with TemporaryDirectory(prefix="edge-simulation-") as temporary_directory:
        sections: dict[str, object] = {}
        if config.collect:
            sections["collect"] = config.collect.model_copy(update={"folder": Path(temporary_directory, "frames")})
        if config.classifier and config.classifier.save_crops:
            crop_directory = Path(temporary_directory, "crops")
            sections["classifier"] = config.classifier.model_copy(update={"save_crops": crop_directory})
        if isinstance(config, ShelfMachine):
            if output_directory:
                check_output_directory(config, output_directory)
            output = output_directory or Path(temporary_directory, "output")
            sections["shelf"] = config.shelf.model_copy(update={"photos": None, "output": output})
        yield config.model_copy(update=sections)


def check_output_directory(config: ShelfMachine, output_directory: Path) -> None:
    """Raise InputError if a simulation's `output_directory` belongs to a real machine."""
    resolved_directory = output_directory.resolve()
    remedy = "Choose another directory for the simulation's output."
    if resolved_directory == config.shelf.output.resolve():
        raise InputError(f"{output_directory} is shelf.output, the real pick list's directory. {remedy}")
    image_directories = {
        "shelf.photos": config.shelf.photos,
        "collect.folder": config.collect and config.collect.folder,
    }
    for key, image_directory in image_directories.items():
        if image_directory and resolved_directory.is_relative_to(image_directory.resolve()):
            raise InputError(f"{output_directory} is within {key}, which is for real images only. {remedy}")
    if path := find_real_pick_list(output_directory):
        raise InputError(
            f"{path} is not marked as simulated, so it may be a real shelf's pick list. {remedy} "
            "If release 0.1.0 wrote it in a simulation, delete it."
        )
