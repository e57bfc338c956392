"""Kill a running line repeatedly, and verify its journal each time. Exits 1 at the first inconsistent journal.

Each line is a fork of this warmed-up process, with the real threads, network and journal, in real time, on mock pins.
It reports each completed item through a pipe before passing it to the journal. Half of the kills occur at a random
time. The rest target short phases: opening the file, a commit, and closing.
"""

import argparse
import json
import os
import random
import select
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import closing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from edge.config.load import changed, load_moving_machine
from edge.core.clock import RealTimeScheduler
from edge.core.errors import InputError
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.journal.database import list_database_files, open_journal
from edge.journal.writer import Journal
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.sim import run as sim
from edge.sim.pins import create_mock_pin_factory
from edge.sim.virtual import VirtualCamera
from edge.tools.reporting.summary import summarise_lots

KILL_PHASES = ("running", "committing", "running", "opening", "running", "closing")
MAX_RUN_S = 5.0
MAX_KILL_DELAY_S = 0.02
TIMEOUT_S = 60.0


class LineRunner:
    """Holds a warmed-up detector and plant, from which each forked process runs a line."""

    def __init__(self):
        cv2.setNumThreads(1)  # no thread survives a fork
        self.config = changed(load_moving_machine("sim-belt"), model={"threads": 1}, safety={"watchdog_ms": 10_000})
        self.detector = loading.open_detector(self.config)
        self.clock = RealTimeScheduler()
        self.plant = sim.make_plant(self.config, 120, lead_in=False)
        sim.simulate(self.config, sim.make_plant(self.config, 0.5), detector=self.detector)  # compiles the kernels
        self.camera = VirtualCamera(self.plant, self.clock)

    def run(self, path, pipe, close_after_s):
        """Run the line for `close_after_s`, writing a JSON line to `pipe` before each monitored journal call."""

        def report_calls(name, describe_call):
            method = getattr(Journal, name)

            def wrapper(journal, *arguments, **keywords):
                os.write(pipe, json.dumps([time.monotonic(), *describe_call(journal, *arguments)]).encode() + b"\n")
                method(journal, *arguments, **keywords)

            setattr(Journal, name, wrapper)

        report_calls("record_sort_job", lambda _, job: ["item", job.item.crossing_mm, job.outcome.value, job.grade])
        report_calls("_flush", lambda journal: ["committing" if journal._queue else "idle"])
        report_calls("__init__", lambda *_: ["opening"])
        report_calls("close", lambda *_: ["closing"])
        pins = create_mock_pin_factory(self.clock, self.plant.apply_pin_change, self.plant)
        deadline_s = self.clock() + close_after_s
        hardware = Hardware(lambda: nullcontext(self.camera), pins, self.clock)
        with factory.open_line(self.config, hardware, self.detector, path, StageTimers()) as line:
            sim.run_line(line, lambda: self.clock() > deadline_s)


def kill_once(runner, path, phase, rng):
    """Fork a line and kill it in `phase`. Return the kill time, and each completed item with its time."""
    run_s = rng.uniform(0, MAX_RUN_S)
    kill_delay_s = MAX_KILL_DELAY_S * rng.random() ** 2
    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        try:
            runner.run(path, write_fd, run_s if phase == "closing" else TIMEOUT_S)
            time.sleep(TIMEOUT_S)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(write_fd)
    started_s = time.monotonic()
    messages = []
    kill_at_s = started_s + (run_s if phase == "running" else TIMEOUT_S)
    with os.fdopen(read_fd, "rb", buffering=0) as pipe:
        while (wait_s := kill_at_s - time.monotonic()) > 0 and select.select([pipe], [], [], wait_s)[0]:
            if not (line := pipe.readline()):
                break
            messages.append(message := json.loads(line))
            if message[1] == phase and (phase != "committing" or message[0] > started_s + run_s):
                kill_at_s = min(kill_at_s, message[0] + kill_delay_s / (5 if phase == "committing" else 1))
        os.kill(child_pid, signal.SIGKILL)
        killed_s = time.monotonic()
        require(os.waitpid(child_pid, 0)[1] == signal.SIGKILL, "the line exited before the kill")
        messages += map(json.loads, pipe.read().splitlines())
    return killed_s, [(time_s, tuple(item)) for time_s, kind, *item in messages if kind == "item"]


def read_verified_items(path):
    """Verify the journal's integrity, and return each item's position, outcome and grade."""
    try:
        journal = open_journal(path)
    except InputError as error:
        require("no journal" in str(error) or "is empty" in str(error), error)  # killed before the first commit
        return []
    with closing(journal):
        require(journal.execute("PRAGMA integrity_check").fetchone()[0] == "ok", "the integrity check failed")
        require(not journal.execute("PRAGMA foreign_key_check").fetchall(), "a foreign key is violated")
        unobserved_items_query = "SELECT id FROM items EXCEPT SELECT item FROM observations"
        require(not journal.execute(unobserved_items_query).fetchall(), "an item has no observations")
        items = [tuple(row) for row in journal.execute("SELECT along_mm, outcome, grade FROM items ORDER BY id")]
        lots = summarise_lots(journal, [lot for (lot,) in journal.execute("SELECT id FROM lots")], is_locked=False)
    reported = sum((Counter(lot["by_outcome"]) for lot in lots), Counter())
    require(reported == Counter(outcome for _, outcome, _ in items), "the report disagrees with the rows")
    return items


def require(condition, failure_message):
    if not condition:
        sys.exit(f"Failed: {failure_message}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--most-lost-s", type=float, default=1, dest="max_loss_s", help="maximum data loss, in seconds")
    options = parser.parse_args()
    runner = LineRunner()
    rng = random.Random(options.seed)
    previous_items = []
    completed_count = 0
    lost_count = 0
    losses_s = []
    with TemporaryDirectory() as directory:
        path = Path(directory) / "line.sqlite"
        for index in range(options.kills):
            phase = KILL_PHASES[index % len(KILL_PHASES)]
            if phase == "opening" and rng.random() < 0.5:  # otherwise the line opens the journal of the last kill
                previous_items = []
                for file in list_database_files(path):
                    file.unlink(missing_ok=True)
            killed_s, completed = kill_once(runner, path, phase, rng)
            items = read_verified_items(path)
            written_count = max(len(items) - len(previous_items), 0)
            require(
                items == previous_items + [item for _, item in completed[:written_count]],
                "the items are not those completed",
            )
            losses_s.append(killed_s - completed[written_count][0] if written_count < len(completed) else 0)
            previous_items = items
            completed_count += len(completed)
            lost_count += len(completed) - written_count
            print(f"{index + 1:3} {phase:<10} {written_count:3} of {len(completed):3} items, lost {losses_s[-1]:.3f} s")
            require(losses_s[-1] <= options.max_loss_s, f"more than {options.max_loss_s:g} s of items were lost")
    print(
        f"{options.kills} kills, all journals consistent. "
        f"{lost_count} of {completed_count} items lost; at most {max(losses_s):.3f} s."
    )


if __name__ == "__main__":
    main()
