"""The generated config and command reference."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
import typer
from pydantic import Field

from edge.config.fields import ConfigSection

SCRIPT = Path(__file__).parents[1] / "scripts/generate_reference.py"


@pytest.fixture(scope="module")
def generator():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


class DocumentedSection(ConfigSection):
    ratio: Annotated[float, Field(gt=0, le=1)] = 0.5
    """A fraction."""
    mode: Literal["fast", "exact"] | None = None
    """The mode. Default: automatic."""


class UndocumentedSection(DocumentedSection):
    width_mm: float


def test_reference_is_up_to_date_and_describes_every_key_and_flag(generator, capsys):
    assert generator.main(["--check"]) == 0, capsys.readouterr().err


def test_stale_page_fails_the_check_and_is_regenerated_with_its_prose(generator, tmp_path):
    for name in ("config.md", "commands.md"):
        shutil.copy(generator.DOCS_DIRECTORY / name, tmp_path)
    generator.main([], tmp_path)
    page = tmp_path / "config.md"
    expected = page.read_text() + "\nHand-written text.\n"
    stale = expected.replace("| `pulse_ms` | number | 20 |", "| `pulse_ms` | number | 25 |")
    page.write_text(stale)
    assert generator.main(["--check"], tmp_path) == 1
    assert page.read_text() == stale
    assert generator.main([], tmp_path) == 0
    assert page.read_text() == expected


def test_key_rows_have_type_default_range_and_meaning(generator):
    assert list(generator.list_key_rows(DocumentedSection)) == [
        ("`ratio`", "number", "0.5", "over 0 to 1", "A fraction."),
        ("`mode`", "choice", "automatic", "`fast`, `exact`", "The mode."),
    ]


def test_key_without_description_is_an_error(generator):
    with pytest.raises(generator.GenerationError, match=r"UndocumentedSection\.width_mm"):
        list(generator.list_key_rows(UndocumentedSection))


def test_flag_without_description_is_an_error(generator):
    app = typer.Typer(add_completion=False)
    app.callback()(lambda: None)

    @app.command()
    def sample(seed: int = 0):
        """Draw a sample."""

    with pytest.raises(generator.GenerationError, match="edge sample --seed"):
        generator.generate_command_blocks(app)


def test_section_without_markers_is_an_error(generator):
    with pytest.raises(generator.GenerationError, match=r"markers: belt\."):
        generator.replace_blocks("<!-- generated: model -->\n<!-- end generated -->", {"model": "", "belt": ""})
