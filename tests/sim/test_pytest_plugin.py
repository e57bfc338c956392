"""The pytest plugin, used as an installed package's user would."""

from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "test_line_safety.py"
PLUGIN_ARGUMENTS = ("-p", "edge.sim.pytest_plugin")  # has no effect if the entry point is installed


def test_examples_pass(pytester):
    pytester.makepyfile(test_example=EXAMPLE_PATH.read_text())
    pytester.runpytest_subprocess(*PLUGIN_ARGUMENTS).assert_outcomes(passed=5)


@pytest.mark.parametrize(
    "defect",
    [
        "PwmOutput.off = lambda output: None",
        "Interlock.step = lambda self, t, step=Interlock.step, **state: 2 <= t < 2.012 or step(self, t, **state)",
    ],
    ids=["motor never stops", "e-stop is read 12 ms late"],
)
def test_estop_example_fails_on_a_defective_runtime(pytester, defect):
    pytester.makeconftest(
        f"""
        from edge.control.interlock import Interlock
        from edge.hardware.pins import PwmOutput

        {defect}
        """
    )
    pytester.makepyfile(test_example=EXAMPLE_PATH.read_text())
    result = pytester.runpytest_subprocess(*PLUGIN_ARGUMENTS, "-k", "estop")
    result.assert_outcomes(failed=1, deselected=4)
    result.stdout.fnmatch_lines([">*is_low(start_s=2.005)"])


def test_plugin_loads_no_dependency_in_an_unrelated_run(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_modules():
            assert "edge.sim.pytest_plugin" in sys.modules
            assert not {"numpy", "cv2", "pydantic", "gpiozero", "edge.sim.scenario"} & set(sys.modules)
        """
    )
    pytester.runpytest_subprocess(*PLUGIN_ARGUMENTS).assert_outcomes(passed=1)
