"""What a line writes to its journal: columns, outcomes, event kinds, event fields and fault codes."""

import ast
import json
from functools import cache
from pathlib import Path

import pytest

from edge.config.load import load_machine
from edge.sim.run import make_plant, simulate
from edge.sim.troubles import Troubles
from golden import internals

from .compare import as_key_set, assert_fields, assert_values
from .journal_files import query_rows, read_events

JOURNAL_PATH = Path("line.sqlite")
# The manual's lists. The tests in this package do not trigger these events, nor most of the faults.
UNTRIGGERED_EVENTS = {
    "camera_moved": ["by_mm"],
    "clock_jump": ["by_s"],
    "collect_failed": ["message"],
    "disk_low": ["free_mb", "message"],
    "dropped_frames": ["count"],
    "earlier_photos": ["marks"],
    "glimpse": ["along_mm", "across_mm", "score"],
    "panel_error": ["message"],
    "speed_limit": ["speed_mm_s", "look_ms"],
    "unseen_belt": ["length_mm"],
}
FAULT_CODES = """
    belt_moved belt_runaway belt_slip belt_stalled bug camera_corrupt camera_dark camera_frozen camera_late camera_lost
    camera_stalled disk_full disk_slow estop gpio hanger_count hardware journal overload pick_list pwm vision_hung
    watchdog
"""
OTHER_VALUES = """
    low_score looks_disagree outline box growing ready picked lost
    no_picture catching_up overdue clock dark hazy obscured repeat unreadable wrong_size late
"""


@cache
def index_runtime_names():
    """Return, for each runtime module, its string literals and its keyword, field and attribute names."""
    modules = []
    for path in internals.list_runtime_sources():
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
        keywords = {node.arg for node in nodes if isinstance(node, ast.keyword)}
        fields = {getattr(node.target, "id", None) for node in nodes if isinstance(node, ast.AnnAssign)}
        modules.append((literals, literals | keywords | fields))
    return modules


def test_fault_codes_and_reasons_are_defined_in_the_runtime():
    literals = set().union(*(literals for literals, _ in index_runtime_names()))
    assert set((FAULT_CODES + OTHER_VALUES).split()) - literals == set()


def test_skipped_pictures_metric_is_defined_in_the_runtime():
    """The metric is exported only after a shelf has skipped a picture."""
    spellings = {"skipped_pictures_total", "edge_skipped_pictures_total", "edge_skipped_pictures"}
    assert any(literals & spellings for literals, _ in index_runtime_names())


def test_untriggered_events_are_defined_with_their_fields():
    missing = [
        kind
        for kind, fields in UNTRIGGERED_EVENTS.items()
        if not any(kind in literals and names.issuperset(fields) for literals, names in index_runtime_names())
    ]
    assert missing == []


def test_outcomes():
    assert_values("outcomes", as_key_set(internals.get_outcomes()))


@pytest.mark.parametrize(
    ("machine", "troubles", "event_kinds"),
    [
        (
            "belt",
            Troubles(estop=[(2.5, 2.7)], stop_button=[(3, 3.2)], start_button=[(3.5, 3.7)]),
            ["start", "fault", "reset", "closed"],
        ),
        (
            "hanger",
            Troubles(missed_pulses=[2], extra_pulses=[(4, 0.5)], full_channels={2: [(0.5, 1.5)]}),
            ["start", "missed_pulse", "extra_pulse", "channel_full", "channel_free", "closed"],
        ),
    ],
)
def test_rows_and_events_of_a_run(machine, troubles, event_kinds):
    config = load_machine(f"{machine}.yaml")
    simulate(config, make_plant(config, seconds=2, troubles=troubles), journal_path=JOURNAL_PATH)
    events = read_events(JOURNAL_PATH)
    assert_fields(f"journal-{machine}-events", {kind: events[kind] for kind in event_kinds})
    table_names = ("lots", "setups", "items", "observations", "events", "counts", "sizes", "periods")
    tables = {name: query_rows(JOURNAL_PATH, f"SELECT * FROM {name}") for name in table_names}
    setup = tables["setups"][0]
    assert_fields(f"journal-{machine}-rows", {**tables, "model": json.loads(setup["model"])})
    assert json.loads(setup["config"])["belt"]["speed_mm_s"] == config.belt.speed_mm_s
