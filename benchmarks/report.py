"""Time `edge report` on ten million items. Exits 1 above 5 s or 200 MB.

A missing journal is created first, which takes a minute or two and 1.5 GB. Its rows are synthetic, and pass through
the journal's own triggers. Four fifths are in one lot. It has no observations, which a report never reads.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

MAX_WALL_S = 5
MAX_PEAK_MB = 200
SMALL_LOT_COUNT = 1000
ITEMS_PER_S = 18
NUMBERS_CTE = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :count)"
INSERT_ITEMS = f"""
{NUMBERS_CTE}, sized AS (SELECT n, 18 + n * 2654435761 % 4201 / 100.0 AS mm FROM numbers)
INSERT INTO items (lot, number, time_s, outcome, grade, class, score, diameter_mm, size_from, height_mm, lane,
                   along_mm, across_mm, valve_open_mm, valve_close_mm)
SELECT :lot, n, n / {ITEMS_PER_S}.0, iif(n % 211, 'sorted', iif(n % 2, 'too_close', 'late')),
       iif(mm < 25, 'S', iif(mm <= 45, 'M', 'L')), 'mushroom', 0.9, mm, 'outline', mm / 2, 1 + n % 4,
       n * 14.1, n % 4 * 65 - 97.5, n * 14.1 + 437.3, n * 14.1 + 442.7 FROM sized
"""
INSERT_EVENTS = f"""
{NUMBERS_CTE} INSERT INTO events (lot, time_s, kind, detail)
SELECT :lot, n * 20.0 / {ITEMS_PER_S}, iif(n % 2000, iif(n % 10, 'glimpse', 'unseen_belt'), 'fault'),
       iif(n % 2000, '{{"length_mm": 12.5}}', '{{"name": "estop", "message": "The emergency stop is pressed."}}')
FROM numbers
"""


def create_journal(path, item_count):
    from edge.config.load import load_machine
    from edge.journal.database import close_write_connection, open_journal
    from edge.journal.records import LotSetup
    from edge.journal.writer import Journal

    journal = Journal(path, LotSetup(load_machine("sim-belt").model_dump_json(), {"file": "synthetic"}, []), 0)
    counts = [item_count // 5 // SMALL_LOT_COUNT] * SMALL_LOT_COUNT + [item_count * 4 // 5]
    now_s = 0
    for count in counts[:-1]:
        journal.start_lot(now_s := now_s + count / ITEMS_PER_S)
    journal.close(now_s + counts[-1] / ITEMS_PER_S)
    connection = open_journal(path, write=True)
    connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
    for lot, count in enumerate(counts, 1):
        with connection:
            connection.execute(INSERT_ITEMS, {"lot": lot, "count": count})
            connection.execute(INSERT_EVENTS, {"lot": lot, "count": count // 20})
    close_write_connection(connection)


def time_report(journal, *report_flags):
    """Return the command's wall time in s, CPU time in s, peak memory in MB and stdout, with a cold page cache."""
    with journal.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started_s = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "edge.tools", "report", journal, *report_flags], stdout=subprocess.PIPE
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("edge report failed.")
    return time.perf_counter() - started_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path)
    parser.add_argument("--items", type=int, default=10_000_000)
    parser.add_argument("--csv", action="store_true", help="time the CSV too")
    options = parser.parse_args()
    if not options.journal.exists():
        create_journal(options.journal, options.items)
        sys.exit(f"Created {options.journal}. Run this again to time it without this process's peak memory.")
    has_missed_target = False
    with TemporaryDirectory() as directory:
        cases = [[], ["--json"], ["--html", f"{directory}/page.html"]]
        if options.csv:
            cases.append(["--csv", os.devnull])
        for output_flags in cases:
            wall_s, cpu_s, peak_mb, output = time_report(options.journal, *output_flags)
            note = f", {json.loads(output)['items']:,} items" if "--json" in output_flags else ""
            figures = f"{wall_s:6.2f} s, {cpu_s:6.2f} s of CPU, {peak_mb:4.0f} MB{note}"
            print(f"edge report {' '.join(output_flags[:1]):<6} {figures}", flush=True)
            has_missed_target |= peak_mb > MAX_PEAK_MB or (wall_s > MAX_WALL_S and "--csv" not in output_flags)
    sys.exit("Missed the target." if has_missed_target else 0)


if __name__ == "__main__":
    main()
