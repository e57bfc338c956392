"""LineService's commands, status and events, on the virtual clock."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import FrozenInstanceError

import pytest

from edge.config.load import load_machine
from edge.control.state import MachineState
from edge.core.errors import InputError, MachineFault
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.runtime import events, factory
from edge.runtime.commands import CommandRejectedError, ResetFault, SelectRecipe, SetSpeed, Start, StartLot, Stop
from edge.runtime.service import LineService
from edge.sim import run as sim
from support.panel_server import write_config


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return load_machine(write_config(tmp_path_factory.mktemp("config")))


@pytest.fixture(scope="module")
def detector(config):
    return loading.open_detector(config)


@pytest.fixture
def service(config, detector, tmp_path):
    with (
        sim.connect_plant(sim.make_plant(config, 1), realtime=False) as hardware,
        factory.open_line(config, hardware, detector, tmp_path / "journal.sqlite", StageTimers()) as line,
        closing(LineService(line, config, StageTimers())) as service,
    ):
        yield service


def try_start_lot(service, command, issued_at_s=None):
    """Return "started", "ignored" or "rejected"."""
    lot_id = service.line.journal.lot_id
    error = service.submit_command(command, "test", issued_at_s).exception(timeout=0)
    if service.line.journal.lot_id != lot_id:
        return "started"
    assert error is None or isinstance(error, CommandRejectedError)
    return "rejected" if error else "ignored"


@pytest.mark.parametrize(
    ("first", "gap_s", "second", "expected"),
    [
        (StartLot("A"), 0.12, StartLot(""), "rejected"),  # a double tap, after the page has cleared the name
        (StartLot("A"), 0.25, StartLot(" ", lot_id=2), "rejected"),
        (StartLot("A"), 0.12, StartLot(" A "), "ignored"),
        (StartLot(), 0.25, StartLot(), "ignored"),
        (StartLot("A"), 0.25, StartLot("A", lot_id=2), "ignored"),
        (StartLot("A"), 7, StartLot("A"), "ignored"),  # a retried request
        (StartLot("A", lot_id=1), 600, StartLot("A", lot_id=1), "ignored"),
        (StartLot("A", lot_id=1), 600, StartLot("B", lot_id=1), "rejected"),  # a second viewer
        (StartLot("A"), 0, StartLot("B"), "started"),
        (StartLot("A"), 3, StartLot(), "started"),
        (StartLot("A"), 3, StartLot("A", lot_id=2), "started"),
        (StartLot("A"), 11, StartLot("A"), "started"),
    ],
)
def test_a_duplicate_or_accidental_request_ends_no_lot(service, first, gap_s, second, expected):
    assert try_start_lot(service, first) == "started"
    service.line.clock.sleep(gap_s)
    assert try_start_lot(service, second) == expected


def test_a_request_based_on_an_earlier_lot_is_rejected(service):
    seen_at_s = service.get_status().as_of_s
    assert try_start_lot(service, StartLot("A", lot_id=7)) == "rejected"
    service.line.clock.sleep(0.3)
    assert try_start_lot(service, StartLot("A"), seen_at_s) == "started"
    assert try_start_lot(service, StartLot("B"), seen_at_s) == "rejected"


def test_concurrent_requests_start_one_lot(service):
    barrier = threading.Barrier(8)

    def submit_request(index):
        barrier.wait()
        return service.submit_command(StartLot(f"Farm {index}", lot_id=1), "test").exception(timeout=0)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(submit_request, range(8))).count(None) == 1
    assert service.get_status().lot.id == 2


def test_a_status_is_an_immutable_snapshot(service):
    status = service.get_status()
    for command in (SelectRecipe("Coarse"), SetSpeed(100), StartLot("A")):
        service.submit_command(command, "test").result(timeout=0)
    assert (status.recipe, status.production.belt.set_mm_s, status.lot.id) == ("Standard", 260, 1)
    assert status.grade_rules["S"] == "under 25 mm" != service.get_status().grade_rules["S"]
    with pytest.raises(FrozenInstanceError):
        status.production.belt.set_mm_s = 1
    with pytest.raises(TypeError):
        status.grade_rules["S"] = ""


def test_a_command_times_out_if_the_control_thread_does_not_answer(service):
    result = service.submit_command(Start(), "test")
    assert not result.done()
    service.line.clock.sleep(1.1)
    service.step(service.line.clock())
    assert "does not answer" in str(result.exception(timeout=0))


def test_commands_and_state_changes_are_published_in_order(service):
    line = service.line
    subscription = service.subscribe_events()
    line.set_fault_reset_allowed(True)

    def execute_command(command):
        result = service.submit_command(command, "test")
        line.wait(0.2)
        return result.exception(timeout=0)

    with line.run_tasks():
        assert execute_command(Start()) is None
        assert isinstance(execute_command(SetSpeed(261)), InputError)
        assert execute_command(SetSpeed(100)) is execute_command(SelectRecipe("Coarse")) is None
        line.latch_fault(MachineFault("Jammed.", "jam"))
        assert "fault has been reset" in str(execute_command(Start()))
        assert execute_command(ResetFault()) is execute_command(StartLot("A")) is None
    assert service.submit_command(Stop(), "test").exception(timeout=0) is None
    assert "closing" in str(service.submit_command(Start(), "test").exception(timeout=0))
    service.close()
    received = list(subscription)
    assert [type(event).__name__ for event in received] == [
        *("StateChanged", "SpeedChanged", "RecipeSelected", "StateChanged", "StateChanged", "LotStarted")
    ]
    changes = [(event.state, event.fault and event.fault.name) for event in received if hasattr(event, "state")]
    assert changes == [(MachineState.RUNNING, None), (MachineState.FAULT, "jam"), (MachineState.STOPPED, None)]
    assert list(service.subscribe_events()) == []


def test_every_item_is_published_and_stalled_subscribers_change_no_valve_edge(config, detector):
    services, subscriptions = [], []

    def drive(line, finished):
        services.append(LineService(line, config, StageTimers()))
        subscriptions.extend(services[0].subscribe_events(queue_size) for queue_size in (1000, 3, 1000))
        subscriptions[2].close()
        sim.run_line(line, finished)

    alone = sim.simulate(config, sim.make_plant(config, 1), detector=detector)
    observed = sim.simulate(config, sim.make_plant(config, 1), detector=detector, drive=drive)
    services[0].close()
    assert observed.plant.coil_edge_times_s == alone.plant.coil_edge_times_s
    all_events, newest_events, no_events = map(list, subscriptions)
    items = [event for event in all_events if isinstance(event, events.ItemRecorded)]
    assert [(event.lot_id, event.grade, event.outcome.value, event.item.diameter_mm) for event in items] == [
        (row["lot"], row["grade"], row["outcome"], row["diameter_mm"]) for row in observed.records
    ]
    assert len({event.grade for event in items}) > 1
    assert (newest_events, subscriptions[1].dropped_count, no_events) == (all_events[-3:], len(all_events) - 3, [])


def test_publishing_does_not_wait_for_a_blocked_subscriber():
    bus = events.EventBus()
    subscription = bus.subscribe_events(1)
    with ThreadPoolExecutor(1) as pool, subscription._changed, bus._lock:
        pool.submit(bus.publish_event, events.Event(0)).result(timeout=10)
    bus.dispatch_events()
    assert (subscription.get_event(), subscription.get_event(timeout_s=0)) == (events.Event(0), None)


def test_states_shorter_than_a_service_tick_are_published(service):
    subscription = service.subscribe_events()
    with service.line.run_tasks():
        for command in (Start(), Stop(), Start(), Stop()):  # all are applied in one control tick
            service.submit_command(command, "test")
        service.line.wait(0.1)
    service.close()
    assert [event.state.value for event in subscription] == ["running", "stopping", "running", "stopping", "stopped"]


def test_a_bug_that_follows_a_fault_is_logged_with_its_traceback(config, detector, caplog):
    def fail_to_flush(_now_s):
        raise LookupError("second")

    def drive(line, _is_finished):
        line.vision.finish_inspection = fail_to_flush
        raise MachineFault("first", "jam")

    with pytest.raises(MachineFault, match="first"):
        sim.simulate(config, sim.make_plant(config, 1), detector=detector, drive=drive)
    assert "in fail_to_flush" in caplog.text
    assert "LookupError: second" in caplog.text


def test_a_bug_that_supersedes_a_fault_is_published_and_raised(config, detector, caplog):
    received = []

    def drive(line, _is_finished):
        with closing(LineService(line, config, StageTimers())) as service:
            subscription = service.subscribe_events()
            line.set_fault_reset_allowed(True)
            line.latch_fault(MachineFault("first", "jam"))
            line.latch_fault(LookupError("second"))
        received.extend(subscription)

    with pytest.raises(LookupError, match="second"):
        sim.simulate(config, sim.make_plant(config, 1), detector=detector, drive=drive)
    assert [event.fault.name for event in received] == ["jam", "bug"]
    assert not caplog.records
