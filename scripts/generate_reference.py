"""Regenerate the reference tables of docs/config.md and docs/commands.md from the config schema and the CLI.

Usage: python scripts/generate_reference.py [--check]

Only the text between `<!-- generated: NAME -->` and `<!-- end generated -->` is replaced. A config key's description
is the docstring under its field, which is read from the source so that it costs nothing at start-up.
"""

import argparse
import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, EnumMeta
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.models import ParameterInfo

from edge.config.load import find_section_type
from edge.config.schema import MACHINE_TYPES, Config
from edge.tools.cli.main import app

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
BLOCK_PATTERN = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end generated -->)", re.DOTALL)
CONFIG_TYPES: dict[str, type[Config]] = {"without `machine`": Config, **MACHINE_TYPES}
TOP_LEVEL_BLOCK = "top-level"


class GenerationError(Exception):
    """A description or a marker is missing."""


class KeyRow(NamedTuple):
    key: str
    type_name: str
    default: str
    value_range: str
    meaning: str


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def format_value(value: Any) -> str:
    if isinstance(value, Enum):
        return format_value(value.value)
    if value is None or value == ():
        return "none"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    if isinstance(value, int | float):
        return str(int(value) if value == int(value) else value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_value, value))}]"
    return f"`{value}`"


def format_interval(minimum: float | None, maximum: float | None, *, above: bool = False, below: bool = False) -> str:
    """Describe an interval. `above` excludes `minimum`, and `below` excludes `maximum`."""
    lower = f"{'over ' if above else ''}{format_value(minimum)}"
    upper = f"{'under ' if below else ''}{format_value(maximum)}"
    if minimum is None:
        return "" if maximum is None else f"up to {upper}"
    if maximum is None:
        return lower if above else f"{lower} or more"
    return f"{lower} to {upper}"


@cache
def read_field_docstrings(section: type) -> dict[str, str]:
    """Return the docstring of each field of `section`. A field that a subclass redeclares needs its own."""
    docstrings = {}
    for base in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        assert isinstance(definition, ast.ClassDef)
        for statement, following in pairwise([*definition.body, None]):
            if isinstance(statement, ast.AnnAssign):
                text = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
                docstrings[ast.unparse(statement.target)] = " ".join(text.split())
    return docstrings


def describe_schema(node: Mapping[str, Any]) -> tuple[str, str]:
    """Return the type and the range of a JSON schema property."""
    if "anyOf" in node:
        return describe_schema(next(choice for choice in node["anyOf"] if choice.get("type") != "null"))
    if "$ref" in node:
        return "section", ""
    if "enum" in node or "const" in node:
        return "choice", ", ".join(map(format_value, node.get("enum") or [node["const"]]))
    if node["type"] == "array":
        item_type, item_range = describe_schema(node.get("items") or node["prefixItems"][0])
        item_range = item_range and f"each {item_range}"
        if "prefixItems" in node:
            return f"list of {len(node['prefixItems'])} {item_type}s", item_range
        length = format_interval(node.get("minItems"), node.get("maxItems"))
        return f"list of {item_type}s", f"{length} entries" if length else item_range
    if node["type"] == "object":
        return "mapping", f"up to {node['maxProperties']} entries" if "maxProperties" in node else ""
    if node["type"] == "string":
        length = format_interval(node.get("minLength"), node.get("maxLength"))
        return node.get("format", "string"), length and f"{length} characters"
    return node["type"], format_interval(
        node.get("minimum", node.get("exclusiveMinimum")),
        node.get("maximum", node.get("exclusiveMaximum")),
        above="exclusiveMinimum" in node,
        below="exclusiveMaximum" in node,
    )


def format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "see its keys" if isinstance(field.default, BaseModel) else format_value(field.default)


def list_key_rows(section: type[BaseModel], prefix: str = "", *, recursive: bool = True) -> Iterator[KeyRow]:
    """Yield a row for each key of `section`, and for the keys of subsections that have no table of their own."""
    top_level_types = {find_section_type(field.annotation) for field in Config.model_fields.values()}
    properties = section.model_json_schema()["properties"]
    for name, field in section.model_fields.items():
        meaning, _, computed_default = read_field_docstrings(section)[name].partition(" Default: ")
        if not meaning:
            raise GenerationError(f"{section.__name__}.{name} has no description. Add a docstring under the field.")
        type_name, value_range = describe_schema(properties[name])
        default = computed_default.removesuffix(".") or ("none" if field.default_factory else format_default(field))
        yield KeyRow(f"`{prefix}{name}`", type_name, default, value_range, meaning)
        subsection = find_section_type(field.annotation)
        if recursive and subsection and subsection not in top_level_types:
            yield from list_key_rows(subsection, f"{prefix}{name}.")


def format_key_table(rows_by_config_type: Mapping[str, Iterable[KeyRow]]) -> str:
    """Merge the rows of several config types, and label each row that applies to only some of them."""
    config_types_by_key: dict[str, dict[KeyRow, list[str]]] = {}
    for config_type, rows in rows_by_config_type.items():
        for row in rows:
            config_types_by_key.setdefault(row.key, {}).setdefault(row, []).append(config_type)
    merged_rows = []
    for config_types_by_row in config_types_by_key.values():
        for row, config_types in config_types_by_row.items():
            is_common = len(config_types) == len(rows_by_config_type)
            merged_rows.append(row if is_common else row._replace(key=f"{row.key} ({', '.join(config_types)})"))
    return format_table(("Key", "Type", "Default", "Range", "Meaning"), merged_rows)


def generate_config_blocks() -> dict[str, str]:
    """Return the table of the top-level keys and of each section, by block name."""
    rows_by_block: dict[str, dict[str, Iterable[KeyRow]]] = {TOP_LEVEL_BLOCK: {}}
    for config_type, schema in CONFIG_TYPES.items():
        rows_by_block[TOP_LEVEL_BLOCK][config_type] = list_key_rows(schema, recursive=False)
        for name, field in schema.model_fields.items():
            if section := find_section_type(field.annotation):
                rows_by_block.setdefault(name, {})[config_type] = list_key_rows(section)
    return {name: format_key_table(rows) for name, rows in rows_by_block.items()}


def describe_annotation(annotation: Any) -> str:
    """Return a CLI parameter's choices or range. Typer's own type objects differ between its releases."""
    if get_origin(annotation) is Literal:
        return ", ".join(map(format_value, get_args(annotation)))
    if isinstance(annotation, EnumMeta):
        return ", ".join(map(format_value, annotation))
    if isinstance(annotation, ParameterInfo):
        return format_interval(annotation.min, annotation.max)
    return next(filter(None, map(describe_annotation, get_args(annotation))), "")


def format_parameter_name(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = (parameter.metavar or parameter.name).upper().strip("[].")
        return f"{name}..." if parameter.nargs == -1 else name
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or 'VALUE'}"


def format_command(name: str, command: Any) -> str:
    """Return the reference section of one command: its usage line, help text and parameter table."""
    signature = inspect.signature(inspect.unwrap(command.callback), eval_str=True)
    usage = ["edge", name]
    rows = []
    for parameter in sorted(command.params, key=lambda parameter: parameter.param_type_name != "argument"):
        if parameter.hidden:
            continue
        label = format_parameter_name(parameter)
        if not parameter.help:
            raise GenerationError(f"`edge {name} {label}` has no description. Add help= to the parameter.")
        if parameter.param_type_name == "argument":
            usage.append(label if parameter.required else f"[{label}]")
        if parameter.required:
            default = "required"
        else:
            default = "" if parameter.default is None or parameter.default is False else format_value(parameter.default)
        value_range = describe_annotation(signature.parameters[parameter.name].annotation)
        rows.append((f"`{label}`", default, value_range, " ".join(parameter.help.split())))
    paragraphs = [
        f"```text\n{text[2:]}\n```" if text.startswith("\b\n") else " ".join(text.split())
        for text in inspect.cleandoc(command.help).split("\n\n")
    ]
    table = format_table(("Argument or flag", "Default", "Range", "Meaning"), rows)
    return "\n\n".join([f"### edge {name} options", f"`{' '.join(usage)} [OPTIONS]`", *paragraphs, table])


def generate_command_blocks(cli: typer.Typer = app) -> dict[str, str]:
    """Return the list of commands and the reference of their parameters, by block name."""
    group: Any = typer.main.get_command(cli)
    overview_rows = []
    for name, command in group.commands.items():
        if not command.help:
            raise GenerationError(f"`edge {name}` has no description. Add a docstring to its function.")
        summary = " ".join(command.help.partition("\n\n")[0].split())
        overview_rows.append((f"`{name}`", summary, f"[Options](#edge-{name}-options)"))
    return {
        "overview": format_table(("Command", "Summary", "Reference"), overview_rows),
        "options": "\n\n".join(format_command(name, command) for name, command in group.commands.items()),
    }


def replace_blocks(page: str, blocks: Mapping[str, str]) -> str:
    """Return `page` with the text between each pair of markers replaced. Every block needs exactly one pair."""
    marked_names = [match[2] for match in BLOCK_PATTERN.finditer(page)]
    if sorted(marked_names) != sorted(blocks):
        mismatched_names = sorted(
            name for name in {*blocks, *marked_names} if marked_names.count(name) != int(name in blocks)
        )
        raise GenerationError(
            f"Missing, repeated or obsolete `<!-- generated: NAME -->` markers: {', '.join(mismatched_names)}."
        )
    return BLOCK_PATTERN.sub(lambda match: f"{match[1]}\n{blocks[match[2]]}\n\n{match[3]}", page)


def main(arguments: Sequence[str] | None = None, docs_directory: Path = DOCS_DIRECTORY) -> int:
    parser = argparse.ArgumentParser(description="Regenerate the config and command reference.")
    parser.add_argument("--check", action="store_true", help="Write nothing, and exit with 1 if a page is stale.")
    is_check = parser.parse_args(arguments).check
    status = 0
    for name, generate_blocks in (("config.md", generate_config_blocks), ("commands.md", generate_command_blocks)):
        path = docs_directory / name
        page = path.read_text(encoding="utf-8")
        try:
            expected_page = replace_blocks(page, generate_blocks())
        except GenerationError as error:
            print(f"{path}: {error}", file=sys.stderr)
            status = 2
            continue
        if page != expected_page and is_check:
            print(f"{path} is stale. Run: python scripts/generate_reference.py", file=sys.stderr)
            status = max(status, 1)
        elif page != expected_page:
            path.write_text(expected_page, encoding="utf-8")
            print(f"Updated {path}")
    return status


if __name__ == "__main__":
    sys.exit(main())
