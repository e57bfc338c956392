"""Comparison with the files in expected/. An addition passes; a removal, a rename or a changed value fails."""

import csv
import json
import os
from math import isclose
from pathlib import Path

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
STORED_DIRECTORY = Path(__file__).parent / "stored"
# Objects whose keys are data (grade names, outcomes, reasons), and so depend on the model and the seed.
COUNT_MAPS = {"by_class", "by_grade", "by_config", "caps", "counts", "faults", "skipped", "troubles", "unsorted"}
JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


def load_expected(name, actual):
    """Return expected/`name`.json. With EDGE_RECORD_GOLDEN=1, a missing file is first written from `actual`."""
    path = EXPECTED_DIRECTORY / f"{name}.json"
    if os.environ.get("EDGE_RECORD_GOLDEN") == "1" and not path.exists():
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in actual.items())
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
    return json.loads(path.read_text("utf-8"))


def find_differences(expected, actual, path="$"):
    """Yield a message for each part of `expected` that `actual` lacks. Objects in `actual` may have extra keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from find_differences(*pair, f"{path}[{index}]")
    elif not _are_equal(expected, actual):
        yield f"{path} is {actual!r}, expected {expected!r}"


def _are_equal(expected, actual):
    expected_type = JSON_TYPES.get(type(expected))
    if expected_type != JSON_TYPES.get(type(actual)):
        return False
    return isclose(expected, actual, rel_tol=1e-12, abs_tol=1e-9) if expected_type == "number" else expected == actual


def assert_contains(expected, actual):
    differences = list(find_differences(expected, actual))
    assert not differences, "\n".join(differences)


def assert_values(name, actual):
    """Check that the dict `actual` has every key and value of the golden file `name`."""
    actual = json.loads(json.dumps(actual))
    assert_contains(load_expected(name, actual), actual)


def assert_fields(name, document, count_maps=COUNT_MAPS):
    """Check that the JSON `document` has every field of the golden file `name`, with the same type or null."""
    actual = {}
    for path, json_type in _list_fields(document, "", count_maps):
        actual[path] = actual.get(path) or json_type
    expected = load_expected(name, actual)
    nullable = {path: expected.get(path) for path in actual if None in (actual[path], expected.get(path))}
    assert_contains(expected, actual | nullable)


def _list_fields(value, path, count_maps):
    if path:
        yield path, JSON_TYPES.get(type(value))
    if isinstance(value, list):
        for element in value:
            yield from _list_fields(element, f"{path}[]", count_maps)
    elif isinstance(value, dict) and path.rpartition(".")[2] not in count_maps:
        for key, element in value.items():
            yield from _list_fields(element, f"{path}.{key}" if path else key, count_maps)


def assert_prefix(name, sequence):
    """Check that `sequence` starts with the entries of the golden file `name`, in order."""
    expected = load_expected(name, {"prefix": sequence})["prefix"]
    assert sequence[: len(expected)] == expected, f"{sequence} does not start with {expected}"


def assert_columns(name, csv_path):
    assert_prefix(name, list(read_csv(csv_path)[0]))


def read_csv(path):
    """Return the rows as dicts. A byte order mark is optional."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def as_key_set(values):
    """Represent a set as an object, so that `assert_values` accepts new members."""
    return dict.fromkeys(sorted(values), True)


def remove_keys(value, keys):
    """Return a copy of the JSON `value` without `keys`, at any depth."""
    if isinstance(value, list):
        return [remove_keys(element, keys) for element in value]
    if isinstance(value, dict):
        return {key: remove_keys(element, keys) for key, element in value.items() if key not in keys}
    return value
