"""Config loading and validation. All problems of a file are reported in one error."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError

from edge.config.bundled import get_bundled_configs
from edge.config.calibration import Calibration, CalibrationStep, apply_calibration, check_format
from edge.config.camera import NO_SCALE_PROBLEM
from edge.config.checks import find_problems
from edge.config.grades import WEIGHT_LIMIT_KEYS, GradeRule
from edge.config.key_suggestions import is_feature_key, suggest_key, suggest_rule_key
from edge.config.lens_file import apply_lens_file, is_lens_file, read_lens_file
from edge.config.mqtt import FILE_KEYS
from edge.config.schema import MACHINE_TYPES, Config, Machine, MovingMachine, get_default_grades
from edge.config.stream_url import redact_urls_in_text
from edge.config.wiring import NO_BOARD_PROBLEM, WIRED_SECTIONS, find_wiring_problems, list_wires
from edge.config.yaml_source import ConfigProblem, KeyPath, YamlSource
from edge.core.errors import InputError
from edge.hardware.wire import Wire

AnyConfig = TypeVar("AnyConfig", bound=Config)
# By section: the optional paths, which are relative to the config file.
_OPTIONAL_PATH_KEYS = {"classifier": ("path", "save_crops"), "panel": ("token_file",), "mqtt": FILE_KEYS}


def find_config(path_or_name: str | Path) -> Path:
    """Return the path of a config file, given with or without `.yaml`, or of a bundled config."""
    bundled = get_bundled_configs()
    path = _expand_user(path_or_name)
    for candidate in (path, Path(f"{path}.yaml"), bundled.get(str(path_or_name).removesuffix(".yaml"))):
        if candidate and candidate.is_file():
            return candidate
    raise InputError(f"There is no config at {path_or_name}. Give a file's path, or one of: {', '.join(bundled)}.")


def load_config(path_or_name: str | Path, calibrating: CalibrationStep | None = None) -> Config:
    """Load and validate a config, which is a `Machine` if the file describes one.

    Raises InputError with one line per problem. While `calibrating` a step, only the earlier steps are applied, and
    checks that need a scale are skipped.
    """
    path = find_config(path_or_name)
    source = YamlSource.read(path)
    schema, sections, problems = _validate_sections(source)
    if "model" in sections and sections["model"].path:
        sections["model"] = sections["model"].model_copy(
            update={"path": path.parent / _expand_user(sections["model"].path)}
        )
    if "grades" not in source.values and "model" in sections:
        sections["grades"] = get_default_grades(sections["model"])
    if shelf := sections.get("shelf"):
        base_directory = Path() if path in get_bundled_configs().values() else path.parent
        output = shelf.output if "output" in shelf.model_fields_set else f"{path.stem}-output"
        directories = {
            "output": base_directory / _expand_user(output),
            "photos": shelf.photos and base_directory / _expand_user(shelf.photos),
        }
        sections["shelf"] = shelf.model_copy(update=directories)
    if sections.get("journal"):
        sections["journal"] = path.parent / _expand_user(sections["journal"])
    if collect := sections.get("collect"):
        sections["collect"] = collect.model_copy(update={"folder": path.parent / _expand_user(collect.folder)})
    for name, keys in _OPTIONAL_PATH_KEYS.items():
        if section := sections.get(name):
            paths = {key: path.parent / _expand_user(value) for key in keys if (value := getattr(section, key))}
            sections[name] = section.model_copy(update=paths)
    if sections.get("calibration"):
        sections["calibration"] = calibration_path = path.parent / _expand_user(sections["calibration"])
        if calibration_path.exists() and is_lens_file(calibration_path):
            problems += [] if calibrating == "camera" else apply_lens_file(sections, read_lens_file(calibration_path))
        elif calibration_path.exists():
            problems += apply_calibration(sections, load_calibration(calibration_path), before_step=calibrating)
        elif not calibrating:
            problems.append(
                ConfigProblem(("calibration",), f"there is no {calibration_path}. Restore it, or run `edge calibrate`.")
            )
    if problems := problems + (_find_problems_without_scale if calibrating else find_problems)(sections):
        raise InputError(source.format_problems(problems))
    if "grades" not in source.values:
        del sections["grades"]  # left unset, so that `changed` selects the default again for another model
    return schema(**sections)


def get_inspection_config(config: Config) -> Config:
    """Return the sections of `config` that apply to photos and recordings."""
    names = Config.model_fields.keys() - ({"grades"} - config.model_fields_set)
    return Config.model_validate(config.model_dump(include=names))


def load_wiring(path_or_name: str | Path) -> tuple[str, list[Wire]]:
    """Return a config's board name and wires, ignoring problems that do not affect them."""
    source = YamlSource.read(find_config(path_or_name))
    _, sections, problems = _validate_sections(source)
    problems = [problem for problem in problems if problem.key[0] in WIRED_SECTIONS] or [
        *find_wiring_problems(sections)
    ]
    if problems or (not sections.get("board") and (list_wires(sections) or not sections.get("machine"))):
        raise InputError(source.format_problems(problems or [NO_BOARD_PROBLEM]))
    return sections["board"] or "", list_wires(sections)


def _validate_sections(source: YamlSource) -> tuple[type[Config], dict[str, Any], list[ConfigProblem]]:
    """Return the schema, the valid sections, and the problems of the other sections."""
    schema = _select_schema(source)
    problems = source.problems + _remove_unknown_keys(source.values, schema, ())
    sections = {}
    for name, field in schema.model_fields.items():
        if name not in source.values and field.is_required():
            problems.append(ConfigProblem((name,), "is missing. `edge init NAME` writes a file that has it."))
            continue
        if name not in source.values and field.default_factory:  # its default depends on other sections
            continue
        try:
            is_set = name in source.values
            sections[name] = (
                TypeAdapter(field.rebuild_annotation()).validate_python(source.values[name])
                if is_set
                else field.default
            )
        except ValidationError as error:
            problems += [
                ConfigProblem((name, *entry["loc"]), _format_error(entry)) for entry in _get_root_errors(error)
            ]
    return schema, sections, problems


def _select_schema(source: YamlSource) -> type[Config]:
    """Return the schema that `machine` names, or else the best match, so that other problems are still reported."""
    keys = source.values.keys()
    machine_name = str(source.values.get("machine")).lower()
    if machine_name in MACHINE_TYPES:
        return MACHINE_TYPES[machine_name]
    machine_type = max(
        MACHINE_TYPES, key=lambda machine_type: len(keys & MACHINE_TYPES[machine_type].model_fields.keys())
    )
    if not keys & (MACHINE_TYPES[machine_type].model_fields.keys() - Config.model_fields.keys()):
        return Config
    reason = f"{source.values['machine']!r} is not a machine type" if source.values.get("machine") else "is missing"
    source.problems.append(ConfigProblem(("machine",), f"{reason}. Use one of: {', '.join(MACHINE_TYPES)}."))
    source.values["machine"] = machine_type
    return MACHINE_TYPES[machine_type]


def load_calibration(path: Path) -> Calibration:
    """Load and validate a calibration file."""
    source = YamlSource.read(path)
    check_format(source)
    problems = source.problems + _remove_unknown_keys(source.values, Calibration, ())
    try:
        calibration = Calibration.model_validate(source.values)
    except ValidationError as error:
        problems += [ConfigProblem(entry["loc"], _format_error(entry)) for entry in _get_root_errors(error)]
    if problems:
        raise InputError(
            f"{source.format_problems(problems)}\nRestore {path}, or delete it and run `edge calibrate` again."
        )
    return calibration


def load_machine(path_or_name: str | Path) -> Machine:
    """Load a config, and raise InputError unless it describes a machine."""
    config = load_config(path_or_name)
    if not isinstance(config, Machine):
        raise InputError(f"{path_or_name} describes no machine. `edge init NAME` writes a file that does.")
    return config


def load_moving_machine(path_or_name: str | Path) -> MovingMachine:
    """Load a config, and raise InputError unless it describes a belt or hanger machine."""
    config = load_machine(path_or_name)
    if not isinstance(config, MovingMachine):
        raise InputError(f"{path_or_name} describes a {config.machine}, and this needs a belt or a hanger line.")
    return config


def changed(config: AnyConfig, **sections: dict[str, Any]) -> AnyConfig:
    """Return a validated copy with some keys replaced, as in `changed(config, belt={"speed_mm_s": 400})`."""
    values = config.model_dump(exclude={"grades"} - config.model_fields_set)
    for name, keys in sections.items():
        values[name] = (values[name] or {}) | keys
    try:
        result = type(config).model_validate(values)
        problems = find_problems(dict(result))
    except ValidationError as error:
        problems = [ConfigProblem(entry["loc"], _format_error(entry)) for entry in _get_root_errors(error)]
    if problems:
        raise InputError("\n".join(map(str, problems)))
    return result


def _find_problems_without_scale(sections: dict[str, Any]) -> list[ConfigProblem]:
    """Return the cross-key problems, skipping the checks that depend on the camera's scale."""
    unscaled = {"camera": sections["camera"].copy_without_scale()} if "camera" in sections else {}
    return [problem for problem in find_problems(sections | unscaled) if problem != NO_SCALE_PROBLEM]


def _expand_user(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on a file name that starts with ~


def find_section_type(annotation: Any) -> type[BaseModel] | None:
    """Return the section class inside `annotation`, if any."""
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(find_section_type, get_args(annotation))), None)


def _remove_unknown_keys(values: Any, section: type[BaseModel], key: KeyPath) -> list[ConfigProblem]:
    """Remove unknown keys and null values in place, and return a problem for each unknown key.

    A misspelled key therefore hides no other problem in its section.
    """
    if isinstance(values, list):
        return [
            problem
            for index, value in enumerate(values)
            for problem in _remove_unknown_keys(value, section, (*key, index))
        ]
    problems = []
    for name in list(values) if isinstance(values, dict) else ():
        if section is GradeRule and name not in section.model_fields and is_feature_key(name, values[name]):
            if values[name] is None and name in WEIGHT_LIMIT_KEYS:  # omitted, like an empty under_mm
                del values[name]
        elif name not in section.model_fields:
            remedy = suggest_rule_key(name, values[name]) if section is GradeRule else None
            remedy = remedy or suggest_key(name, list(section.model_fields))
            problems.append(ConfigProblem((*key, name), f"is not a known key. {remedy}"))
            del values[name]
        elif values[name] is None:
            del values[name]
        elif child_section := find_section_type(section.model_fields[name].annotation):
            problems += _remove_unknown_keys(values[name], child_section, (*key, name))
    return problems


def _get_root_errors(error: ValidationError) -> list[Any]:
    """Return the errors that do not merely follow from another: a list too short, or a default not computed."""
    entries = [entry for entry in error.errors() if entry["type"] != "default_factory_not_called"]
    return [entry for entry in entries if not (entry["type"] == "too_short" and entry["input"])]


def _format_error(entry: Any) -> str:
    """Return the message for one pydantic error."""
    value = entry["input"]
    if entry["type"] == "missing":
        return "is missing. Add it; docs/config.md says what it means."
    if entry["type"] == "model_type":
        return "must hold `key: value` lines, indented under it."
    if entry["type"] == "tuple_type":
        return "must be a list. Start each entry with a dash, or write [first, second]."
    reason = entry["msg"].replace("Input", "it").replace("Tuple", "the list")
    reason = re.sub("^Value error, | after validation|, unable to interpret input", "", reason)
    if value is None or isinstance(value, dict | list):
        return f"{reason}."
    value = redact_urls_in_text(value) if isinstance(value, str) else value
    value = f"{value[:80]}..." if isinstance(value, str) and len(value) > 80 else value
    if entry["type"] in ("float_parsing", "int_parsing"):
        if re.fullmatch(r"-?\d+,\d+", str(value)):
            return f"{value!r} has a comma. Write decimals with a point, and thousands with no separator."
        expected = "whole number" if entry["type"] == "int_parsing" else "number"
        return f"{value!r} is not a {expected}. Write digits only, with no unit."
    return f"{value!r} is invalid: {reason}."
