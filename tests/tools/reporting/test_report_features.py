"""Features in the journal and the report, and reports of several journals."""

import csv
import json
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace
from statistics import fmean, pstdev

import pytest

from edge.config.grades import GradeRule
from edge.config.schema import Config
from edge.core.binning import truncate_value
from edge.core.errors import InputError
from edge.journal.archive import archive_lots
from edge.journal.records import LotSetup
from edge.journal.writer import Journal
from edge.tools.cli.report import report
from support.journals import create_completed_job, open_journal_with_lots, query_rows
from support.paths import FIXTURES_DIRECTORY

CONFIG = Config(grades=[GradeRule(name="S", under_g=53), GradeRule(name="L", from_g=53)])
RNG = random.Random(0)
WEIGHTS_G = [52.999, 53.0, *(round(RNG.uniform(40, 70), 3) for _ in range(98))]


def create_jobs():
    for index, weight_g in enumerate(WEIGHTS_G):
        job = create_completed_job(index, "S" if weight_g < 53 else "L")
        features = {"weight_g": weight_g, "lab_a": -weight_g, "lane": 1.5, "broken": float("nan")}
        job.item = replace(
            job.item, features={**job.item.features, **features, "label": ["=bad,é", "good", None][index % 3]}
        )
        yield job


@pytest.fixture
def journal_path(tmp_path):
    journal = Journal(tmp_path / "j", LotSetup(CONFIG.model_dump_json(), {}, ["mushroom"]), 0)
    for job in create_jobs():
        journal.record_sort_job(job)
    journal.close(100)
    return tmp_path / "j"


@pytest.fixture
def run_report(monkeypatch):
    results = []
    monkeypatch.setattr("edge.tools.cli.report.print_json", lambda result: results.append(json.dumps(result)))

    def run(*paths, **options):
        report(list(paths), as_json=True, **options)
        return json.loads(results[-1])

    return run


def read_rows(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def test_features_reach_the_json_html_and_csv(journal_path, tmp_path, run_report):
    for _ in range(2):  # the second run replaces its own outputs
        (lot,) = run_report(journal_path, csv=tmp_path / "r.csv", html=tmp_path / "r.html", decimal_comma=True)["lots"]
    weight = lot["features"]["weight_g"]
    assert (weight["mean"], weight["deviation"]) == pytest.approx((fmean(WEIGHTS_G), pstdev(WEIGHTS_G)), rel=1e-3)
    assert {entry["from"]: entry["items"] for entry in weight["histogram"]} == Counter(g // 0.5 / 2 for g in WEIGHTS_G)
    assert all(list(entry["by_grade"]) == ["S" if entry["from"] < 53 else "L"] for entry in weight["histogram"])
    assert lot["features"]["lab_a"]["mean"] == -weight["mean"]
    assert lot["by_label"] == {"label": {"=bad,é": 34, "good": 33}}
    html = (tmp_path / "r.html").read_text("utf-8")
    assert "52.5 g to 53 g: S" in html
    assert "S: weight under 53 g; L: weight from 53 g" in html
    rows = read_rows(tmp_path / "r.csv", ";")
    assert list(rows[0])[-5:] == ["simulated", "lab_a", "label", "feature_lane", "weight_g"]
    assert [row["weight_g"] for row in rows] == [str(weight_g).replace(".", ",") for weight_g in WEIGHTS_G]
    assert [row["label"] for row in rows[:3]] == ["'=bad,é", "good", ""]


def test_unreliable_size_is_reported_without_a_fallback_grade(tmp_path, run_report):
    journal = open_journal_with_lots(tmp_path / "j", 2)
    job = create_completed_job(1)
    job.item = replace(job.item, size_from="box")
    journal.record_sort_job(job)
    journal.start_lot(2)
    journal.close(3)
    (lot,) = run_report(tmp_path / "j", lot=["1"], csv=tmp_path / "r.csv")["lots"]
    assert lot["by_label"] == {"size_reliability": {"unreliable": 1}}
    run_report(tmp_path / "j", lot=["2"], csv=tmp_path / "r.csv")  # replaces its own file, which has another header
    (tmp_path / "r.csv").write_bytes((tmp_path / "r.csv").read_bytes().replace(b"\r\n", b",my_notes\r\n"))
    with pytest.raises(InputError, match="--overwrite"):
        run_report(tmp_path / "j", csv=tmp_path / "r.csv")


def test_rollup_follows_external_changes_and_archiving(journal_path, tmp_path):
    with closing(sqlite3.connect(journal_path)) as other, other:
        other.execute("DELETE FROM items WHERE number > 50")
        other.execute("UPDATE items SET grade = 'X'")
    archive_lots(journal_path, tmp_path / "old", 0)
    query = "SELECT grade, value, count FROM feature_values WHERE name = 'lab_a'"
    expected = Counter(truncate_value(-weight_g) for weight_g in WEIGHTS_G[:50])
    assert set(query_rows(tmp_path / "old", query)) == {("X", *entry) for entry in expected.items()}
    assert not query_rows(journal_path, query)


def test_journals_of_both_formats_make_one_report(journal_path, tmp_path, run_report):
    for version in (1, 2):
        with closing(sqlite3.connect(tmp_path / f"v{version}")) as connection:
            connection.executescript((FIXTURES_DIRECTORY / f"journal-format-{version}.sql").read_text("utf-8"))
    paths = [journal_path, tmp_path / "v1", tmp_path / "v2"]
    result = run_report(*paths, journal_path, csv=tmp_path / "r.csv", html=tmp_path / "r.html")
    assert (result["items"], result["simulated_items"]) == (120, 20)
    rows = read_rows(tmp_path / "r.csv")
    assert Counter(row["journal"] for row in rows) == dict(zip(map(str, paths), (100, 15, 5), strict=True))
    assert [row["weight_g"] for row in rows[-6:]] == ["", "48.5", "53.0", "61.25", "70.0", ""]
    assert "All (simulated)" in (tmp_path / "r.html").read_text("utf-8")
    assert run_report(*paths, lot=["last"])["items"] == 110
    assert run_report(*paths, lot=["eggs"])["items"] == 5
    with pytest.raises(InputError, match="No journal has a lot 'x'"):
        run_report(*paths, lot=["x"])


def test_copy_of_a_journal_is_not_counted_twice(tmp_path, run_report):
    open_journal_with_lots(tmp_path / "j", 2).close(1)
    with pytest.raises(InputError, match="counted twice"):
        run_report(tmp_path / "j", shutil.copy(tmp_path / "j", tmp_path / "backup"))
