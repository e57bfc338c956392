"""Size-limited parsing of JSON and XML label files, and conversion of parse errors to messages."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from edge.core.errors import InputError
from edge.core.file_reading import read_bytes, read_text

from .labels import MAX_JSON_FILE_BYTES, DatasetFiles, ImageLabels, ParsedLabels, parse_number

MAX_JSON_VALUE_COUNT = 10_000_000  # each takes up to 100 bytes once it is parsed
MAX_XML_TAG_COUNT = 3_000_000
PARSE_ERRORS = (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError)


@contextmanager
def collect_errors(problems: list[str], path: Path, format_location: Callable[[], str] | None = None) -> Iterator[None]:
    """Append a message to `problems` for a parse error in the block, instead of raising it."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))
    except json.JSONDecodeError as error:
        problems.append(f"{path}:{error.lineno} is not valid JSON ({error.msg}). Export it again.")
    except ElementTree.ParseError as error:
        problems.append(f"{path}:{error.position[0]} is not valid XML ({error}). Export it again.")
    except PARSE_ERRORS as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else f"cannot be read ({error})"
        problems.append(f"{format_location() if format_location else f'{path}:1'} {cause}. Correct it.")


def read_json(path: Path) -> Any:
    text = read_text(path, MAX_JSON_FILE_BYTES)
    if sum(map(text.count, ",[{")) > MAX_JSON_VALUE_COUNT:
        raise InputError(f"{path} has over {MAX_JSON_VALUE_COUNT:,} values. Export it in parts or without polygons.")
    return json.loads(text)


def read_xml(path: Path, max_bytes: int) -> ElementTree.Element:
    """Parse the file as bytes, since XML declares its own encoding."""
    content = read_bytes(path, max_bytes)
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise InputError(f"{path} defines XML entities, which can expand without limit. Export it again.")
    if content.count(b"<") > MAX_XML_TAG_COUNT:
        raise InputError(f"{path} has over {MAX_XML_TAG_COUNT:,} tags. Export it in parts.")
    return ElementTree.fromstring(content)


def parse_size_px(width: Any, height: Any) -> tuple[float, float] | None:
    size_px = parse_number(width or 0), parse_number(height or 0)
    return size_px if all(size_px) else None


def read_export_files(
    read_file: Callable[[DatasetFiles, Path, ParsedLabels, list[str]], None], files: DatasetFiles, paths: list[Path]
) -> ParsedLabels:
    """Read label files that each describe many images.

    `read_file` adds a file's labels to its third argument, and errors that belong to no image to its fourth.
    """
    parsed = ParsedLabels()
    for path in paths:
        file_errors = ImageLabels(None, path)
        with collect_errors(file_errors.problems, path):
            read_file(files, path, parsed, file_errors.problems)
        if file_errors.problems:
            parsed.labels.append(file_errors)
    # Roboflow adds the project itself as a class with no boxes, and CVAT lists the classes of image-level tags.
    used_names = {box.class_name for labels in parsed.labels for box in labels.boxes}
    parsed.class_names = [name for name in parsed.class_names if name in used_names]
    return parsed
