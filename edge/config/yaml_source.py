"""The reader for all user-supplied YAML files. It records the line number of every key.

Scalars stay strings until the schema converts them, so a grade named `no` or `1` keeps its name.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from edge.core.errors import InputError
from edge.core.file_reading import KB, read_text

MAX_YAML_FILE_BYTES = 256 * KB
MAX_NODE_COUNT = 20_000  # counted with aliases expanded
MAX_NESTING_DEPTH = 20
MAX_PROBLEMS_SHOWN = 50
KeyPath = tuple[str | int, ...]
_REMEDIES = {
    "escape": "Write a path with / for each backslash, or in single quotes.",
    "single document": "Remove the second `---`.",
    "alias": "Put quotes around a value that starts with *.",
    "'`'": "Remove the backticks.",
}
_DEFAULT_REMEDY = "Indent with spaces, not tabs, put a space after each colon, and close every bracket and quote."


class ConfigProblem(NamedTuple):
    """A validation problem at a key."""

    key: KeyPath
    message: str
    line: int | None = None  # overrides the key's line number

    def __str__(self) -> str:
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.key)
        return f"{dotted.lstrip('.')}: {self.message}"


@dataclass
class YamlSource:
    """A parsed YAML document with its line numbers and duplicate-key problems."""

    name: str
    document: yaml.MappingNode  # the unconverted nodes, for commands that rewrite the file
    values: dict[str, Any] = field(default_factory=dict)
    problems: list[ConfigProblem] = field(default_factory=list)
    _lines: dict[KeyPath, int] = field(default_factory=dict)
    _node_count: int = 0
    _character_count: int = 0

    @classmethod
    def read(cls, path: Path) -> "YamlSource":
        return cls.parse(str(path), read_text(path, MAX_YAML_FILE_BYTES))

    @classmethod
    def parse(cls, name: str, text: str, *, lowercase_keys: bool = False) -> "YamlSource":
        """Parse `text`, which `name` identifies in messages. `lowercase_keys` converts top-level keys to lower case."""
        document = _compose_document(name, _normalize_whitespace(text))
        for key, _ in document.value if lowercase_keys else ():
            key.value = key.value.lower() if isinstance(key, yaml.ScalarNode) else key.value
        source = cls(name, document)
        source.values = source._convert_node(document, ())
        return source

    def get_line_number(self, key: KeyPath) -> int:
        """Return the line of `key` or, if it is absent, of the nearest enclosing section."""
        while key and key not in self._lines:
            key = key[:-1]
        return self._lines.get(key, 1)

    def format_problems(self, problems: list[ConfigProblem]) -> str:
        """Return one `file:line key: message` line per problem, in line order."""
        located = sorted(
            ((problem.line or self.get_line_number(problem.key), problem) for problem in problems),
            key=lambda entry: entry[0],
        )
        lines = [f"{self.name}:{line} {problem}" for line, problem in located[:MAX_PROBLEMS_SHOWN]]
        if omitted_count := len(located) - len(lines):
            lines.append(f"... and {omitted_count} more.")
        return "\n".join(lines)

    def _convert_node(self, node: yaml.Node, key: KeyPath) -> Any:
        self._enforce_limits(node, len(key))
        self._lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert_node(child, (*key, index)) for index, child in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value
        mapping: dict[str, Any] = {}
        for name_node, child in node.value:
            self._enforce_limits(name_node, len(key))
            name = str(name_node.value) if isinstance(name_node, yaml.ScalarNode) else "?"
            line = name_node.start_mark.line + 1
            if name in mapping:
                first_line = self._lines[(*key, name)]
                self.problems.append(
                    ConfigProblem((*key, name), f"is also set on line {first_line}. Remove one of them.", line)
                )
            else:
                self._lines[(*key, name)] = line
                mapping[name] = self._convert_node(child, (*key, name))
        return _apply_merge_key(mapping)

    def _enforce_limits(self, node: yaml.Node, depth: int) -> None:
        self._node_count += 1
        if isinstance(node, yaml.ScalarNode):
            self._character_count += len(node.value)
        if (
            self._node_count > MAX_NODE_COUNT
            or depth > MAX_NESTING_DEPTH
            or self._character_count > MAX_YAML_FILE_BYTES
        ):
            raise _create_limit_error(self.name)


class _Loader(yaml.SafeLoader):
    """Aborts as soon as a limit is exceeded. libyaml's loader is faster, but deep nesting overflows its stack."""

    node_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.node_count += 1
        if self.node_count > MAX_NODE_COUNT:
            raise RecursionError
        return super().compose_node(parent, index)

    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level > MAX_NESTING_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(token)


def _compose_document(name: str, text: str) -> yaml.MappingNode:
    try:
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = next(
            (remedy for keyword, remedy in _REMEDIES.items() if keyword in f"{error.context} {error.problem}"),
            _DEFAULT_REMEDY,
        )
        raise InputError(f"{name}:{line} is not valid YAML: {error.problem}. {remedy}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{name}:{line} holds a control character. Remove it, or save as plain text.") from None
    except (ValueError, OverflowError):  # an escape sequence that is not a valid code point
        raise InputError(f"{name} is not valid YAML. {_REMEDIES['escape']}") from None
    except RecursionError:
        raise _create_limit_error(name) from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{name}:1 holds no `key: value` lines. `edge init NAME` writes an example.")
    return root


def _normalize_whitespace(text: str) -> str:
    """Replace no-break spaces, as pasted from web pages, and all tabs except those that indent a key."""
    lines = re.split(r"\r\n?|\n", re.sub("[\u00a0\u202f]", " ", text))
    for index, line in enumerate(lines):
        content = line.lstrip()
        indent_length = 0 if content[:1] in ("", "#") else len(line) - len(content)
        lines[index] = line[:indent_length] + line[indent_length:].replace("\t", " ")
    return "\n".join(lines)


def _apply_merge_key(values: dict[str, Any]) -> dict[str, Any]:
    """Apply YAML's `<<: *anchor`. Explicit keys take precedence."""
    merge_value: Any = values.get("<<")
    defaults = merge_value if isinstance(merge_value, list) else [merge_value]
    if all(isinstance(default, dict) for default in defaults):
        del values["<<"]
        for default in defaults:
            values = default | values
    return values


def _create_limit_error(name: str) -> InputError:
    return InputError(
        f"{name} exceeds the limit of {MAX_NODE_COUNT} keys and values, {MAX_NESTING_DEPTH} levels or "
        f"{MAX_YAML_FILE_BYTES // KB} KB. Shorten it."
    )
