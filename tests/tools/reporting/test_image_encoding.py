"""Writing an image in each format that can be read."""

import numpy as np
import pytest

from edge.core.errors import InputError
from edge.sources.image_files import IMAGE_SUFFIXES, read_image
from edge.tools.common.drawing import write_image


@pytest.mark.parametrize("suffix", [*sorted(IMAGE_SUFFIXES - {".heic", ".heif", ".dng"}), ".PGM"])
def test_a_colour_image_is_written_in_every_readable_format(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    write_image(path, np.full((64, 80, 3), 120, np.uint8), "detect")
    assert read_image(path) == pytest.approx(np.full((64, 80, 3), 120), abs=3)


def test_an_image_that_the_format_cannot_hold_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="20000 x 8 px"):
        write_image(tmp_path / "wide.webp", np.zeros((8, 20_000, 3), np.uint8), "detect")
    assert list(tmp_path.iterdir()) == []
