"""Config keys, their defaults and their choices."""

import pytest

from edge.config.load import load_machine

from .compare import as_key_set, assert_values

MACHINES = ("belt", "hanger", "shelf")


def describe_keys(node, definitions, path=""):
    """Yield (dotted key, property, value) for the defaults and choices in the JSON schema `node`."""
    if "$ref" in node:
        yield from describe_keys(definitions[node["$ref"].rpartition("/")[2]], definitions, path)
    for child in (*node.get("anyOf", ()), *node.get("allOf", ()), *filter(None, [node.get("items")])):
        yield from describe_keys(child, definitions, path)
    if "enum" in node:
        yield path, "choices", as_key_set(node["enum"])
    for name, child in node.get("properties", {}).items():
        key = f"{path}.{name}" if path else name
        yield key, None, None
        # A section's defaults are listed under its own keys. The default `grades` depend on the model.
        if "default" in child and not isinstance(child["default"], dict) and key != "grades":
            yield key, "default", child["default"]
        yield from describe_keys(child, definitions, key)


@pytest.mark.parametrize("machine", MACHINES)
def test_keys_defaults_and_choices(machine):
    schema = load_machine(f"{machine}.yaml").model_json_schema()
    keys = {}
    for key, property_name, value in describe_keys(schema, schema["$defs"]):
        keys.setdefault(key, {}).update({property_name: value} if property_name else {})
    assert_values(f"config-keys-{machine}", keys)


@pytest.mark.parametrize("name", [*MACHINES, "discs"])
def test_minimal_config_resolves_to_the_same_values(name, run_json):
    result = run_json(f"check {name}.yaml")
    assert_values(f"check-{name}", result)


@pytest.mark.parametrize(
    "name",
    [
        "orin-nano-belt",
        "oyster-grades",
        "pi4-belt",
        "pi5-belt",
        "pi5-hanger",
        "pi5-shelf",
        "rose-openness",
        "sim-belt",
        "sim-belt-fast",
        "sim-hanger",
        "sim-shelf",
    ],
)
def test_bundled_config_exists(name, run_json, working_directory):
    run_json(f"init copy --from {name}")
    assert (working_directory / "copy.yaml").read_text()
