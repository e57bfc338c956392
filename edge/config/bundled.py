"""The configs and the model that come with the package. It imports no pydantic, so that `edge init` starts quickly."""

import mmap
from importlib import resources
from pathlib import Path

# The `description` metadata of the bundled model. `edge build` copies it into every engine and quantised model.
BUNDLED_MODEL_DESCRIPTION = "Edge Grader's button mushroom detector"
BLOBS_MODEL_NAME = "blobs"


def get_bundled_configs() -> dict[str, Path]:
    """Return the path of each bundled config, by name."""
    directory = Path(str(resources.files("edge.board_configs")))
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


def is_bundled_model(model_path: Path | None) -> bool:
    """Return whether `model.path` selects the bundled model, a copy of it, or a file that was built from it."""
    if model_path is None:
        return True
    if not model_path.is_file():  # opening a FIFO would block
        return False
    try:
        with model_path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(BUNDLED_MODEL_DESCRIPTION.encode()) >= 0
    except (OSError, ValueError):  # unreadable or empty: the model loader reports the cause
        return False


def is_blobs_model(model_path: Path | None) -> bool:
    """Return whether `model.path` selects blob analysis. A config's directory may have been prefixed to the name."""
    return model_path is not None and model_path.name.casefold() == BLOBS_MODEL_NAME and not model_path.is_file()
