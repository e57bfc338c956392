"""Journals with known contents."""

from contextlib import closing

from edge.control.sort_job import Outcome
from edge.journal.database import open_journal
from edge.journal.records import LotSetup
from edge.journal.writer import Journal
from support.stubs import create_sort_job

LOT_SETUP = LotSetup("{}", {"file": "a.onnx"}, ["mushroom"])


def create_completed_job(time_s, grade="M", diameter_mm=30.0, outcome="sorted"):
    job = create_sort_job(100 * time_s, grade, diameter_mm)
    job.outcome = Outcome(outcome)
    return job


def open_journal_with_lots(path, *counts, setup=LOT_SETUP):
    """Return a journal with one lot per item count in `counts`. The last lot is left open."""
    journal = Journal(path, setup, 0)
    for index, count in enumerate(counts):
        if index:
            journal.start_lot(0)
        for number in range(count):
            journal.record_sort_job(create_completed_job(number / 10, diameter_mm=20 + number % 37))
        journal.log_event(1, "unseen_belt", length_mm=count)
    journal.step(0)
    return journal


def query_rows(path, query):
    with closing(open_journal(path)) as reader:
        return [tuple(row) for row in reader.execute(query)]
