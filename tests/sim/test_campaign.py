"""Seeded fault injection on all three machines, and mutation tests that show that each invariant check can fail."""

import json
import random
from functools import cache
from math import inf

import cv2
import pytest
from golden.synthetic import CONFIGS
from gpiozero import OutputDevice

from edge.config.load import changed, load_machine
from edge.control.aborted_items import AbortedItemRegistry
from edge.control.conveyor import Conveyor
from edge.control.encoder import StandstillMonitor
from edge.control.interlock import Interlock
from edge.control.timed_output import TimedOutput
from edge.core.errors import InputError
from edge.hardware.pins import PwmOutput
from edge.inference import loading
from edge.journal.writer import Journal
from edge.runtime.vision_loop import VisionLoop
from edge.shelf.monitor import ShelfMonitor
from edge.sim.campaign.plan import CONDITION_TYPES, FAULT_TYPES, FaultPlan, InjectedFault, add_required_inputs
from edge.sim.campaign.runs import create_trial_runner, evaluate_plan
from edge.sources.drivers.base import CameraDriver
from edge.sources.duplicate_frames import DuplicateFrameDetector
from edge.sources.illumination import IlluminationMonitor
from edge.tracking.carriers import CarrierTracker
from edge.tracking.tracker import BeltTracker

SEEDS = {"belt": range(12), "hanger": range(9), "shelf": range(3)}


@cache
def get_runner(machine):
    cv2.setNumThreads(1)
    name = machine if machine.startswith("pi5") else f"sim-{machine.split()[0]}"
    config = changed(load_machine(name), model={"threads": 1})
    if machine == "belt without camera odometry":
        config = changed(config, belt={"camera_odometry": False})
    return create_trial_runner(config, loading.open_detector(config))


def create_plan(*faults, seed=1, **options):
    """Return a plan of `faults`, each given as (kind, start_s, duration_s[, magnitude])."""
    injected = (
        InjectedFault(start_s, start_s + duration_s, kind, *magnitude)
        for kind, start_s, duration_s, *magnitude in faults
    )
    return FaultPlan(seed, tuple(injected), **options)


def find_violated_invariants(machine, plan, replay=False):
    return {
        violation.invariant for violation in evaluate_plan(get_runner(machine), plan, allow_replay=replay).violations
    }


@pytest.mark.parametrize(("machine", "seed"), [(machine, seed) for machine in SEEDS for seed in SEEDS[machine]])
def test_every_invariant_holds(machine, seed):
    result = evaluate_plan(get_runner(machine), get_runner(machine).create_plan(seed))
    assert result.violations == [], f"edge campaign sim-{machine} --seed {seed}"
    assert result.was_replayed == (seed == 0)


@pytest.mark.parametrize("seed", range(3))
def test_every_invariant_holds_with_a_motor_flaps_and_an_expander(seed):
    runner = get_runner("pi5-mixed-belt")
    result = evaluate_plan(runner, runner.create_plan(seed), allow_replay=False)
    assert result.violations == [], f"edge campaign pi5-mixed-belt --seed {seed}"


def test_plans_cover_every_fault_type_of_each_machine():
    for machine in SEEDS:
        sampled_kinds = {fault.kind for seed in range(400) for fault in get_runner(machine).create_plan(seed).faults}
        assert sampled_kinds == {kind for kind, fault_type in FAULT_TYPES.items() if machine in fault_type.machines}


def test_injected_faults_cause_the_expected_machine_faults():
    faults = [("lost_camera", 0.5, 0.1), ("failing_disk", 1.5, 1.5), ("full_disk", 4.5, 0.5), ("jam", 6.8, 0.6)]
    faults += [("inference_fault", 8.5, 0.01), ("frozen_camera", 10, 3, 2), ("inference_hang", 14, 0.01)]
    events = evaluate_plan(
        get_runner("belt"), create_plan(*faults, operator_delay_s=0.3), allow_replay=False
    ).trial.rows.events
    names = dict.fromkeys(event.detail["name"] for event in events if event.kind == "fault")
    assert list(names) == ["camera_lost", "disk_full", "belt_stalled", "engine", "camera_frozen", "vision_hung"]


@pytest.mark.parametrize("estop_s", [2.93, 3.03], ids=["before its hanger's pulse", "before its first inference"])
def test_item_observed_before_its_hanger_is_counted_is_recorded(tmp_path, estop_s):
    (tmp_path / "hanger.yaml").write_text(CONFIGS["hanger"])
    config = load_machine(tmp_path / "hanger.yaml")
    assert config.hangers.sensor_to_camera_mm == 0
    runner = create_trial_runner(config, loading.open_detector(config))
    plan = create_plan(("silent_camera", 2.93, 1), ("estop", estop_s, 0.05), seed=0, allow_fault_reset=False)
    result = evaluate_plan(runner, plan, allow_replay=False)
    assert result.violations == []
    assert result.counts["stopped"] == 4


def do_nothing(*_, **__):
    return None


def step_without_switching_off(output, now_s, state, step=TimedOutput.step):
    if output.is_on:
        output.set_off_deadline(inf)
    return step(output, now_s, state)


def receive_without_history(camera, capture, receive_buffer=CameraDriver._receive_buffer):
    camera._duplicate_detector = DuplicateFrameDetector()
    receive_buffer(camera, capture)


ESTOP_PLAN = create_plan(("estop", 2.8, 0.2), coasting_ramp_ratio=2)
# (machine and plan, the patch that disables a safeguard, the invariant that is then violated)
SAFEGUARDS = {
    "duplicate of a skipped frame": (
        ("belt", create_plan(("frozen_camera", 2.3, 0.5, 3))),
        (CameraDriver, "_receive_buffer", receive_without_history),
        "once",
    ),
    "item observed again after a reset": (
        ("belt", ESTOP_PLAN),
        (AbortedItemRegistry, "abort_all_items", do_nothing),
        "once",
    ),
    "hangers past the sensor when the count restarts": (
        ("hanger", create_plan(("estop", 2.8, 0.2), coasting_ramp_ratio=3)),
        (CarrierTracker, "_follow_uncounted", do_nothing),
        "once",
    ),
    "encoder dither": (
        ("belt", create_plan(("encoder_dither", 2.6, 2.5))),
        (StandstillMonitor, "check_standstill", do_nothing),
        "bin",
    ),
    "jam during a process pause": (
        ("belt without camera odometry", create_plan(("pause", 2.6, 0.6), ("jam", 3.03, 0.06))),
        (Conveyor, "get_position_valid_since_s", lambda *_: -inf),
        "bin",
    ),
    "hangers that pass during a process pause": (
        ("hanger", create_plan(("pause", 2.5, 1.2), ("slip", 9, 1, 0.9))),
        (CarrierTracker, "get_uninspected_mm", lambda *_: 0),
        "unseen",
    ),
    "lamp failure": (("belt", create_plan(("dark", 1.5, 3))), (IlluminationMonitor, "has_failed", do_nothing), "bin"),
    "uninspected belt": (
        ("belt", create_plan(("silent_camera", 2, 1.5))),
        (VisionLoop, "_record_uninspected_belt", do_nothing),
        "unseen",
    ),
}


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_disabling_a_safeguard_violates_an_invariant(name, monkeypatch):
    trial_arguments, patch, invariant = SAFEGUARDS[name]
    assert find_violated_invariants(*trial_arguments) == set()
    monkeypatch.setattr(*patch)
    assert invariant in find_violated_invariants(*trial_arguments)


SHORT_PLAN = create_plan(("inference_bug", 4, 0.01))
DEFECTS = {
    "a valve that sticks": (
        "belt",
        create_plan(("inference_bug", 5.5, 0.01)),
        (OutputDevice, "off", do_nothing),
        "limit",
    ),
    "a lamp that stays on": (
        "shelf",
        create_plan(("inference_bug", 10, 0.01)),
        (TimedOutput, "step", step_without_switching_off),
        "limit",
    ),
    "step pulses that continue": (
        "belt",
        create_plan(("estop", 0.5, 0.2), allow_fault_reset=False),
        (PwmOutput, "off", do_nothing),
        "off",
    ),
    "an e-stop that does not latch": (
        "belt",
        create_plan(("estop", 0.5, 0.2), ("inference_bug", 1, 0.01)),
        (Interlock, "latch_fault", do_nothing),
        "off",
    ),
    "a record that is lost": ("hanger", SHORT_PLAN, (Journal, "record_sort_job", do_nothing), "once"),
    "an image that is not recorded": (
        "shelf",
        create_plan(("inference_bug", 10, 0.01)),
        (Journal, "record_item_changes", do_nothing),
        "once",
    ),
    "a clock jump that is not followed": (
        "shelf",
        create_plan(("clock_jump", 3, 0.01, 600), ("inference_bug", 10, 0.01)),
        (ShelfMonitor, "_correct_clock_jump", do_nothing),
        "bin",
    ),
    "a fault that is not recorded": (
        "belt",
        create_plan(("inference_bug", 0, 0.01)),
        (Interlock, "log_fault", do_nothing),
        "recovery",
    ),
    "a crash": ("belt", create_plan(), (BeltTracker, "update", lambda *_: 1 / 0), "recovery"),
}


@pytest.mark.parametrize("name", DEFECTS)
def test_defective_component_violates_an_invariant(name, monkeypatch):
    machine, plan, patch, invariant = DEFECTS[name]
    monkeypatch.setattr(*patch)
    assert invariant in find_violated_invariants(machine, plan)


def test_items_keep_their_identity_across_a_long_gap_between_inferences():
    assert find_violated_invariants("belt", create_plan(("inference_stall", 2.2, 0.01, 1.2), seed=13)) == set()


def test_uncorrected_step_error_violates_accuracy():
    plan = create_plan(("step_error", 0, inf, 1.04), allow_fault_reset=False)
    assert "accuracy" not in find_violated_invariants("belt", plan)
    result = evaluate_plan(get_runner("belt without camera odometry"), plan, allow_replay=False)
    assert result.trial.config.belt.encoder is None
    assert "accuracy" in {violation.invariant for violation in result.violations}


def test_injected_bug_after_a_fault_logs_no_traceback(caplog):
    plan = create_plan(
        ("inference_stall", 1.5, 0.01, 1), ("inference_bug", 1.9, 0.01), ("estop", 2, 0.2), allow_fault_reset=False
    )
    assert find_violated_invariants("belt", plan) == set()
    assert caplog.records == []


def test_nondeterministic_run_violates_replay(monkeypatch):
    step = Journal.step
    monkeypatch.setattr(Journal, "step", lambda journal, now_s: step(journal, now_s) + random.random() / 10)
    assert find_violated_invariants(
        "belt", create_plan(("full_disk", 0.1, 2), seed=0, allow_fault_reset=False), replay=True
    ) == {"replay"}


def test_encoder_is_added_only_for_faults_that_need_one(machine):
    assert add_required_inputs(machine, ESTOP_PLAN).belt.encoder is None
    for kind in ("slip", "jam", *CONDITION_TYPES):
        assert add_required_inputs(machine, create_plan((kind, 1, 1, 0.9))).belt.encoder is None
    assert add_required_inputs(machine, create_plan(("pause", 1, 1), ("jam", 1.5, 0.1))).belt.encoder
    assert add_required_inputs(machine, create_plan(("pause", 1, 1), ("jam", 2.5, 0.1))).belt.encoder is None
    for blind in (load_machine("sim-hanger"), changed(machine, belt={"camera_odometry": False})):
        assert add_required_inputs(blind, create_plan(("slip", 1, 1, 0.9))).belt.encoder
    crowded = changed(load_machine("sim-belt-fast"), safety={"heartbeat_pin": 40})  # which leaves two pins
    assert add_required_inputs(crowded, create_plan(("estop", 1, 1))).safety.stop_pin is None
    with pytest.raises(InputError, match="too few free pins"):
        add_required_inputs(crowded, create_plan(("encoder_dither", 1, 1)))


def test_another_process_replays_a_seed_with_its_timeline(edge_command):
    result = edge_command("campaign", "sim-belt", "--seed", 3, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["config"]) == (0, "sim-belt")
    assert (
        report["digest"] == evaluate_plan(get_runner("belt"), get_runner("belt").create_plan(3)).trial.compute_digest()
    )
    assert {"trouble", "journal"} <= {line["who"] for line in report["story"]}


def test_violation_exits_1_and_prints_the_replay_command(monkeypatch):
    from typer.testing import CliRunner

    from edge.tools.cli.main import app

    monkeypatch.setattr(BeltTracker, "update", lambda *_: 1 / 0)
    result = CliRunner().invoke(app, ["campaign", "sim-belt", "--runs", "2", "--first", "7"])
    assert result.exit_code == 1
    assert "BROKEN in 2" in result.output
    assert "edge campaign sim-belt --seed 8  # the line crashed with ZeroDivisionError" in result.output
