"""Recognises each kind of output file by its content. Heavy libraries are imported only when a file exists."""

import codecs
import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from edge.core.errors import InputError
from edge.core.file_reading import MB, read_text
from edge.core.provenance import read_producer, read_trailer

from .overwrite import Recognizer, read_prefix

FIGURE_DPI = 250
_MAX_JSON_BYTES = 256 * MB
_HTML_WINDOW_BYTES = 4096
_METADATA_WINDOW_BYTES = 4096
_COLUMNS_ADDED_SINCE_FIRST_RELEASE = frozenset({"simulated"})


def match_mark(producer: str) -> Recognizer:
    """Match an image, a video or a figure that `edge PRODUCER` marked."""
    return lambda path: read_producer(path) == producer


def match_default_figure(producer: str) -> Recognizer:
    """Match a figure whose file name the command chooses. Release 0.1.0 wrote those without a mark."""
    return lambda path: read_producer(path) == producer or is_unmarked_figure(path)


def match_csv_header(columns: Collection[str]) -> Recognizer:
    """Match a CSV file whose header is exactly `columns`. A column that the user added makes it the user's file."""
    versions = (columns, [name for name in columns if name not in _COLUMNS_ADDED_SINCE_FIRST_RELEASE])
    headers = tuple(f"{delimiter.join(names)}\r\n".encode() for names in versions for delimiter in ",;")
    byte_count = len(codecs.BOM_UTF8) + len(headers[0])
    return lambda path: read_prefix(path, byte_count).removeprefix(codecs.BOM_UTF8).startswith(headers)


def match_json_keys(*keys: str) -> Recognizer:
    """Match a JSON object that has all of `keys`."""

    def has_keys(path: Path) -> bool:
        with suppress(InputError, ValueError, RecursionError):
            content = json.loads(read_text(path, _MAX_JSON_BYTES))
            return isinstance(content, dict) and content.keys() >= set(keys)
        return False

    return has_keys


def is_unmarked_figure(path: Path) -> bool:
    """Return whether `path` is a PNG with no mark and with the metadata that `create_figure_file` gives it."""
    from PIL import Image

    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as image:
        is_matplotlib = str(image.info.get("Software")).startswith("Matplotlib")
        return is_matplotlib and round(image.info.get("dpi", (0,))[0]) == FIGURE_DPI and not read_producer(path)
    return False


def is_taught_classifier(path: Path) -> bool:
    """Return whether `path` is from `edge teach`, whose metadata entry is the last field of the ONNX file."""
    from edge.inference.classifier_spec import METADATA_KEY

    trailer = read_trailer(path, _METADATA_WINDOW_BYTES)
    return re.search(rb"%b\x12.{1,2}\{[^{}]*\}\Z" % METADATA_KEY.encode(), trailer, re.DOTALL) is not None


def is_html_report(path: Path) -> bool:
    has_doctype = read_prefix(path, _HTML_WINDOW_BYTES).startswith(b'<!DOCTYPE html>\n<html lang="en"><head>')
    return has_doctype and b"<footer>Edge Grader report from " in read_trailer(path, _HTML_WINDOW_BYTES)
