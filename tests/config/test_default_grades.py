"""The mushroom size limits are a default of the bundled model only."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest
import yaml

from edge.config.bundled import get_bundled_configs
from edge.config.load import changed, get_inspection_config, load_config
from edge.config.schema import Config
from edge.core.errors import InputError
from edge.inference import loading
from edge.inference.backends.tensorrt.engine_file import EngineBuildInfo, serialize_engine
from support.models import write_model

BUNDLED_MODEL = loading.get_model_path(Config())


def get_grade_names(config):
    return [rule.name for rule in config.grades]


def write_config_without_grades(directory, name, model_path):
    values = yaml.safe_load(get_bundled_configs()[name].read_text())
    del values["grades"]
    path = directory / "line.yaml"
    path.write_text(yaml.safe_dump(values | {"model": {"path": str(model_path)}}))
    return path


@pytest.fixture
def other_model(tmp_path):
    return write_model(tmp_path / "eggs.onnx", [[32, 32, 40, 40, 0.9, 0]])


def test_the_bundled_model_and_its_copies_have_default_grades(tmp_path):
    copy = shutil.copy(BUNDLED_MODEL, tmp_path / "renamed.onnx")
    assert get_grade_names(Config()) == ["S", "M", "L"]
    assert get_grade_names(changed(Config(), model={"path": copy})) == ["S", "M", "L"]
    assert get_grade_names(load_config(write_config_without_grades(tmp_path, "sim-belt", copy))) == ["S", "M", "L"]


def test_an_engine_built_from_the_bundled_model_has_default_grades(tmp_path):
    metadata = {entry.key: entry.value for entry in onnx.load(BUNDLED_MODEL).metadata_props}
    build = EngineBuildInfo(tensorrt="10.3", gpu="Orin", capability="8.7", source="mushroom.onnx", precision="fp16")
    (tmp_path / "a.engine").write_bytes(serialize_engine(metadata, build, b"plan"))
    assert get_grade_names(changed(Config(), model={"path": tmp_path / "a.engine"})) == ["S", "M", "L"]


def test_replacing_the_model_drops_default_grades_and_keeps_explicit_ones(tmp_path, other_model):
    (tmp_path / "scale.yaml").write_text("camera: {px_per_mm: 2}\n")
    for config, expected in ((tmp_path / "scale.yaml", []), ("sim-belt", ["S", "M", "L"])):
        inspection_config = get_inspection_config(load_config(config))
        assert get_grade_names(changed(inspection_config, model={"path": other_model})) == expected


def test_another_model_measures_and_counts_without_grades(tmp_path, other_model, edge_command):
    image = cv2.circle(np.zeros((64, 64, 3), np.uint8), (32, 32), 20, (255, 255, 255), -1)
    cv2.imwrite(str(tmp_path / "egg.png"), image)
    result = json.loads(edge_command("detect", "egg.png", "--model", other_model, "--px-per-mm", 1, "--json").stdout)
    assert (result["count"], result["by_grade"], result["items"][0]["grade"]) == (1, {}, None)
    assert result["items"][0]["diameter_mm"] == pytest.approx(40, abs=1.5)


@pytest.mark.parametrize("name", ["sim-belt", "sim-hanger"])
def test_outlets_without_rules_are_refused_with_rules_that_work(tmp_path, other_model, name):
    path = write_config_without_grades(tmp_path, name, other_model)
    with pytest.raises(InputError, match="Only the bundled mushroom model has default limits") as caught:
        load_config(path)
    assert len(str(caught.value).splitlines()) == 1
    path.write_text(path.read_text() + str(caught.value).split("`")[1] + "\n")
    assert get_grade_names(load_config(path)) == ["S", "M", "L"]
