"""The Python names and calls in the manual."""

import inspect

import numpy as np

import edge
from edge.config.load import changed, load_machine
from edge.sim.run import make_plant, simulate
from edge.sim.troubles import Troubles

from .compare import as_key_set, assert_values, load_expected
from .synthetic import HEIGHT_PX, WIDTH_PX, draw_discs


def test_parameter_names_positions_and_defaults():
    parameters = {}
    for function in (edge.reconstruct, changed, load_machine, make_plant, simulate, Troubles):
        for index, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind is parameter.VAR_KEYWORD:
                continue  # the calls below cover these
            description = {"accepts_keyword": parameter.kind is not parameter.POSITIONAL_ONLY}
            if parameter.kind is not parameter.KEYWORD_ONLY:
                description["index"] = index
            if parameter.default is not parameter.empty:
                description["default"] = "callable" if callable(parameter.default) else parameter.default
            parameters[f"{function.__name__}({parameter.name})"] = description
    assert_values("python-parameters", parameters)


def test_modes():
    assert_values("python-modes", as_key_set(edge.MODES))


def test_reconstruct_returns_planes_and_fills_out():
    planes = edge.reconstruct(draw_discs(), "gggau")
    assert (planes.dtype, planes.shape) == (np.uint8, (3, HEIGHT_PX, WIDTH_PX))
    output = np.zeros_like(planes)
    edge.reconstruct(draw_discs(), "gggau", out=output)
    assert np.array_equal(output, planes)


def test_simulating_a_misconfigured_line():
    configured = load_machine("belt.yaml")
    actual = changed(configured, ejector={"opening_ms": 300, "closing_ms": 300})
    assert (configured.ejector.opening_ms, actual.ejector.opening_ms) == (15, 300)
    score = simulate(configured, make_plant(actual, seconds=2, troubles=Troubles())).score
    assert score.right_bin_pct < 50
    json_fields = load_expected("simulate-belt-fields", None).keys()
    score_fields = json_fields - {"peak_rss_mb", "seed", "clock", "backend", "interrupted"}
    assert [name for name in score_fields if not hasattr(score, name)] == []
