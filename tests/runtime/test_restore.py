"""What `edge run` restores after a restart, without a panel."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import cache

import pytest

from edge.config.limits import Limit
from edge.config.load import load_machine
from edge.control.state import MachineState
from edge.core.errors import MachineFault
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.journal.archive import archive_lots
from edge.runtime import factory
from edge.runtime.commands import (
    CommandRejectedError,
    DismissNotice,
    EditLimits,
    SelectRecipe,
    SetSpeed,
    Start,
    StartLot,
)
from edge.runtime.restore import KILLED_WARNING
from edge.runtime.service import LineService
from edge.sim import run as sim
from edge.tools.cli import run
from edge.tools.operation import terminal
from support.panel_server import write_config
from support.real_run import open_test_hardware

SELECTION = (SelectRecipe("Coarse"), SetSpeed(200), StartLot("Farm 12"))
OPEN_REAL_HARDWARE = factory.open_hardware


@cache
def get_detector():
    return loading.open_detector(load_machine("sim-belt"))


def submit_commands(service, commands):
    for command in commands:
        service.submit_command(command, "test").result(timeout=0)


def get_selection(status):
    return status.recipe, status.production.belt.set_mm_s, status.lot.name


class Site:
    """A config and its journal."""

    def __init__(self, directory, monkeypatch):
        self.config_path, self.journal_path = write_config(directory), directory / "line.sqlite"
        self._monkeypatch = monkeypatch
        detector = get_detector()
        monkeypatch.setattr(factory, "open_hardware", open_test_hardware)
        monkeypatch.setattr(loading, "open_detector", lambda *_: detector)
        monkeypatch.setattr(loading, "warm_up_detector", lambda *_: None)

    def run(self, *commands, action=lambda service: None, **options):
        """Run `edge run` once, and return the status before `commands` were submitted."""
        statuses = []

        def operate(service, **_):
            statuses.append(service.get_status())
            submit_commands(service, commands)
            action(service)

        self._monkeypatch.setattr(terminal, "operate_line", operate)
        run.run(str(self.config_path), as_json=True, **options)
        return statuses[0]

    def simulate(self, *commands, fault=None):
        config = load_machine(self.config_path)

        def drive(line, _):
            submit_commands(LineService(line, config, StageTimers()), commands)
            if fault:
                raise fault

        sim.simulate(config, sim.make_plant(config, 1), journal_path=self.journal_path, drive=drive)

    def edit_config(self, old, new):
        text = self.config_path.read_text()
        assert old in text
        self.config_path.write_text(text.replace(old, new))

    def execute_sql(self, statement):
        with closing(sqlite3.connect(self.journal_path)) as journal, journal:
            return journal.execute(statement).fetchall()

    def remove_new_events(self):
        """Leave only the events that release 0.1.0 wrote."""
        self.execute_sql("DELETE FROM events WHERE kind IN ('settings', 'origin')")

    def archive(self, keep):
        archive_lots(self.journal_path, self.journal_path.with_name("archive.sqlite"), keep)


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


def test_the_rest_of_a_batch_is_graded_by_the_restored_recipe(site, capsys):
    def grade_items(service):
        line = service.line
        with line.run_tasks():
            line.wait(1)
            assert (line.interlock.state, line.conveyor.odometer.get_position_mm(line.clock())) == (
                MachineState.STOPPED,
                0,
            )
            service.submit_command(Start(), "test")
            line.wait(4)
            assert service.get_status().production.belt.speed_mm_s == pytest.approx(200, abs=0.1)

    assert site.run(*SELECTION).notice is None
    status = site.run(action=grade_items)
    assert get_selection(status) == ("Coarse", 200, "Farm 12")
    assert (status.notice.restart_count, status.notice.warnings) == (1, ())
    assert status.notice.restored == "Restored: recipe Coarse, speed 200 mm/s, lot name Farm 12."
    assert status.notice.restored in capsys.readouterr().err
    items = site.execute_sql("SELECT grade, diameter_mm FROM items WHERE lot = 3")
    assert any(25 <= mm < 40 for _, mm in items) and all(grade == ("S" if mm < 40 else "L") for grade, mm in items)
    ((setup,),) = site.execute_sql("SELECT config FROM setups WHERE lot = 3")
    assert (json.loads(setup)["belt"]["speed_mm_s"], json.loads(setup)["grades"][0]["under_mm"]) == (200, 40)


def test_a_kill_is_reported_and_loses_no_setting(site, tmp_path):
    def copy_open_journal(service):
        service.line.journal.step(service.line.clock())
        for suffix in ("", "-wal"):
            shutil.copy(f"{site.journal_path}{suffix}", tmp_path / f"killed.sqlite{suffix}")

    site.run(*SELECTION, action=copy_open_journal)
    status = site.run(journal=tmp_path / "killed.sqlite")
    assert (get_selection(status), status.notice.warnings) == (("Coarse", 200, "Farm 12"), (KILLED_WARNING,))


def test_a_missing_log_is_in_the_notice(site, tmp_path, caplog):
    site.run(*SELECTION, action=lambda _: shutil.copy(site.journal_path, tmp_path / "copy.sqlite"))
    status = site.run(journal=tmp_path / "copy.sqlite")
    assert any("copy.sqlite-wal is missing" in warning for warning in status.notice.warnings)
    assert caplog.text.count("copy.sqlite-wal is missing") == 1


def test_the_notice_lasts_through_restarts_until_it_is_dismissed(site):
    site.run(*SELECTION)
    site.edit_config("speed_mm_s: 260", "speed_mm_s: 250")
    first_notice = site.run(StartLot("Farm 13")).notice
    status = site.run()
    assert get_selection(status) == ("Coarse", 250, "Farm 13")
    assert status.notice.restart_count == 2 and status.notice.warnings == first_notice.warnings != ()

    def dismiss_notice(service):
        with pytest.raises(CommandRejectedError, match="restarted again"):
            submit_commands(service, [DismissNotice(first_notice.id)])
        submit_commands(service, [DismissNotice(service.get_status().notice.id), DismissNotice()])
        assert service.get_status().notice is None

    site.run(action=dismiss_notice)
    status = site.run()
    assert (status.recipe, status.notice.restart_count, status.notice.warnings) == ("Coarse", 1, ())


def test_a_failed_start_loses_no_setting(site, monkeypatch):
    site.run(*SELECTION)
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(factory, "LINE_FACTORIES", {})
        site.run()
    assert site.execute_sql("SELECT count(*) FROM lots") == [(3,)]
    status = site.run()
    assert (get_selection(status), status.notice.warnings) == (("Coarse", 200, "Farm 12"), ())


STEPPER = "  stepper:          # pins are positions on the 40-pin header\n"
STEPPER += "    step_pin: 32\n    direction_pin: 29\n    enable_pin: 31\n    steps_per_mm: 40\n"


@pytest.mark.parametrize("is_from_first_release", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "recipe", "speed_mm_s", "warning"),
    [
        ("lux: 300", "lux: 400", "Coarse", 200, None),
        ("recipes:\n  -", "recipes:\n  - {name: All, grades: [{name: S}]}\n  -", "Coarse", 200, None),
        ("_mm: 25", "_mm: 28", "Standard", 200, "grades have changed. Recipe Coarse was not restored"),
        ("name: Coarse", "name: Rough", "Standard", 200, "no longer has the selected recipe"),
        ("_mm: 40}", "_mm: 35}", "Coarse", 200, "rules for recipe Coarse have changed"),
        ("speed_mm_s: 260", "speed_mm_s: 240", "Coarse", 240, "changed. The speed was set to 240 mm/s instead of 200"),
        ("speed_mm_s: 260", "speed_mm_s: 150", "Coarse", 150, "changed. The speed was set to 150 mm/s instead of 200"),
        (STEPPER, "  encoder: {pin: 29, counts_per_mm: 4}\n  permit_pin: 31\n", "Coarse", 260, "no longer allows"),
    ],
)
def test_a_changed_config_takes_precedence(site, is_from_first_release, old, new, recipe, speed_mm_s, warning):
    site.run(*SELECTION)
    if is_from_first_release:
        site.remove_new_events()
    site.edit_config(old, new)
    status = site.run()
    assert get_selection(status) == (recipe, speed_mm_s, "Farm 12")
    assert [warning in text for text in status.notice.warnings] == ([True] if warning else [])
    assert (status.limits_mm == (35,)) == ("35" in new)


EDITS = (EditLimits((Limit("diameter_mm", 45, 47.5),)), EditLimits((Limit("diameter_mm", 40, 38),), "Coarse"))


def test_edited_limits_survive_restarts_and_leave_the_config_unchanged(site):
    config_text = site.config_path.read_text()
    site.run(*EDITS, StartLot("Farm 12"))
    status = site.run(SelectRecipe("Coarse"))
    assert (status.limits_mm, status.notice.warnings) == ((25, 47.5), ())
    assert "edited limits of recipe Standard (diameter 45 to 47.5 mm)" in status.notice.restored
    status = site.run()
    assert (status.recipe, status.limits_mm, status.notice.warnings) == ("Coarse", (38,), ())
    status = site.run(use_defaults=True)
    assert status.limits_mm == (25, 45) and "Coarse (diameter 40 to 38 mm) were discarded" in status.notice.warnings[-1]
    assert site.config_path.read_text() == config_text


@pytest.mark.parametrize(
    ("old", "new", "limits_mm", "discarded_recipes"),
    [
        ("_mm: 25", "_mm: 28", (28, 45), ["Standard"]),
        ("_mm: 45", "_mm: 47.5", (25, 47.5), []),  # the edit was copied to the config
        ("_mm: 40}", "_mm: 35}", (25, 47.5), ["Coarse"]),
        ("name: Coarse", "name: Rough", (25, 47.5), ["Coarse"]),
    ],
)
def test_a_changed_recipe_in_the_config_replaces_only_its_own_edit(site, old, new, limits_mm, discarded_recipes):
    site.run(*EDITS)
    site.edit_config(old, new)
    status = site.run()
    warnings = " ".join(status.notice.warnings)
    assert status.limits_mm == limits_mm
    assert [name for name in ("Standard", "Coarse") if f"limits of recipe {name}" in warnings] == discarded_recipes


def test_a_change_to_the_standard_grades_is_reported_and_a_default_name_is_not_carried_over(site):
    site.run()
    site.execute_sql("UPDATE lots SET name = '2026-01-02 03:04:05', started_at = '2026-01-02T03:04:05.678+09:00'")
    site.edit_config("_mm: 25", "_mm: 28")
    status = site.run()
    assert status.lot.name != "2026-01-02 03:04:05" and status.notice.restored is None
    assert status.notice.warnings == ("The config's grades have changed. The new grades applied.",)


@pytest.mark.parametrize("is_from_first_release", [False, True])
def test_archiving_earlier_lots_loses_no_setting(site, is_from_first_release):
    site.run(*SELECTION)
    if is_from_first_release:
        site.remove_new_events()
    site.archive(keep=1)
    status = site.run()
    assert (get_selection(status), status.notice.warnings) == (("Coarse", 200, "Farm 12"), ())


@pytest.mark.parametrize("cause", ["archived", "could not be read"])
def test_lost_settings_are_reported(site, cause):
    site.run(*SELECTION)
    if cause == "archived":
        site.archive(keep=0)
    else:
        site.execute_sql("UPDATE events SET detail = '{}' WHERE kind = 'settings'")
    status = site.run()
    assert get_selection(status)[:2] == ("Standard", 260) and cause in status.notice.warnings[0]


def test_nothing_is_restored_from_a_simulation(site):
    site.simulate(SetSpeed(100), StartLot("Trial"))
    assert site.run(*SELECTION).notice is None
    with pytest.raises(MachineFault):
        site.simulate(SetSpeed(100), StartLot("Trial"), fault=MachineFault("Simulated."))
    status = site.run()
    assert get_selection(status) == ("Coarse", 200, "Farm 12")
    assert not any("fault" in warning for warning in status.warnings)


def test_no_restore_selects_the_configs_own_settings(site):
    site.run(*SELECTION)
    for use_defaults in (True, False):
        status = site.run(use_defaults=use_defaults)
        assert get_selection(status)[:2] == ("Standard", 260) and status.lot.name != "Farm 12"


def test_a_shelf_restores_its_recipe_within_its_lot(site, tmp_path, monkeypatch):
    recipes = "recipes: [{name: Coarse, grades: [{name: S, under_mm: 40}, {name: L, from_mm: 40}]}]"
    write_config(tmp_path, "sim-shelf", recipes)
    (tmp_path / "photos").mkdir()
    monkeypatch.setattr(factory, "open_hardware", OPEN_REAL_HARDWARE)  # with --photos, it has no pins or camera
    site.run(SelectRecipe("Coarse"), StartLot("Flush 2"), photos=tmp_path / "photos")
    for restart_count in (1, 2):
        status = site.run(photos=tmp_path / "photos")
        assert (status.recipe, status.lot.id, status.lot.name) == ("Coarse", 2, "Flush 2")
        assert (status.notice.restart_count, status.notice.warnings) == (restart_count, ())
