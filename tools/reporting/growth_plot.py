"""Reads a shelf lot's growth history from the journal, for export and plotting."""

import json
import sqlite3
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from edge.core.errors import InputError
from edge.core.file_writing import Row
from edge.journal.lots import read_lot_origins
from edge.shelf.pick_list import format_iso_time

COLUMNS = ("id", "taken_at", "diameter_mm", "class", "score", "outcome", "simulated")
MAX_CURVE_COUNT = 400
OUTCOME_COLOURS = {"growing": "#0072B2", "ready": "#E69F00", "picked": "#009E73", "lost": "#999999"}


class GrowthHistory:
    def __init__(self, journal: sqlite3.Connection, lot_id: int | None = None) -> None:
        """Load lot `lot_id`, by default the most recently written shelf lot."""
        lot = journal.execute(
            "SELECT lot, name, started_at, config FROM lots JOIN setups ON lot = lots.id "
            "WHERE json_extract(config, '$.machine') = 'shelf' AND lot = coalesce(?, lot) "
            "ORDER BY setups.id DESC",
            (lot_id,),
        ).fetchone()
        if lot is None:
            missing = "no lot" if lot_id is None else f"no lot {lot_id}"
            raise InputError(f"The journal has {missing} from a shelf monitor. For a moving line, use `edge report`.")
        self._journal = journal
        self.lot_id = lot["lot"]
        self.name = lot["name"]
        self.is_simulated = read_lot_origins(journal)[self.lot_id].is_simulated
        self._start_timestamp_s = datetime.fromisoformat(lot["started_at"]).timestamp()
        self._harvest_mm = json.loads(lot["config"])["shelf"]["harvest_mm"]
        query = "SELECT detail FROM events WHERE lot = ? AND kind = 'picture' ORDER BY id"
        self.image_events = [json.loads(detail) for (detail,) in journal.execute(query, (self.lot_id,))]
        query = "SELECT outcome, count(*) FROM items WHERE lot = ? GROUP BY outcome"
        self.outcome_counts: dict[str, int] = dict(journal.execute(query, (self.lot_id,)).fetchall())

    @property
    def title(self) -> str:
        return f"{'Simulated lot' if self.is_simulated else 'Lot'} {self.lot_id}, {self.name}"

    def format_image_time(self, image_index: int) -> str | None:
        return (
            format_iso_time(self._start_timestamp_s + self.image_events[image_index]["taken_s"])
            if self.image_events
            else None
        )

    def read_rows(self) -> Iterator[Row]:
        """Yield a CSV row per cap and image."""
        simulated = "yes" if self.is_simulated else "no"
        for number, time_s, *values in self._query_observations(1):
            yield dict(
                zip(
                    COLUMNS,
                    (number, format_iso_time(self._start_timestamp_s + time_s), *values, simulated),
                    strict=True,
                )
            )

    def plot_growth(self, target: Path) -> None:
        """Write a figure of cap diameters and cap counts over time to `target`."""
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

        from ..common.figures import create_figure_file

        cap_count = sum(self.outcome_counts.values())
        cap_stride = cap_count // MAX_CURVE_COUNT + 1
        caption = f"{cap_count} caps in {len(self.image_events)} pictures"
        if cap_stride > 1:
            caption += f"; one cap in {cap_stride} is drawn"
        with create_figure_file(target, caption, 5.2) as figure:
            figure.suptitle(self.title)  # not in the caption, whose wrapping reads $...$ as a formula
            size_axes, count_axes = figure.subplots(2, sharex=True)
            self._plot_sizes(size_axes, cap_stride)
            self._plot_counts(count_axes)
            timezone = datetime.now().astimezone().tzinfo
            locator = AutoDateLocator(timezone)  # type: ignore[no-untyped-call]
            count_axes.xaxis.set_major_locator(locator)
            formatter = ConciseDateFormatter(locator, timezone)  # type: ignore[no-untyped-call]
            count_axes.xaxis.set_major_formatter(formatter)

    def _plot_sizes(self, axes: Any, cap_stride: int) -> None:
        curves: dict[str, list[tuple[float, float]]] = {outcome: [] for outcome in OUTCOME_COLOURS}
        for (_, outcome), observations in groupby(self._query_observations(cap_stride), lambda row: (row[0], row[-1])):
            curves[outcome] += [*((row[1], row[2] or np.nan) for row in observations), (np.nan, np.nan)]
        for outcome, points in curves.items():
            if points:
                times_s, sizes_mm = np.array(points).T
                marker = "." if len(self.image_events) < 12 else ""
                axes.plot(
                    self._convert_to_plot_dates(times_s),
                    sizes_mm,
                    color=OUTCOME_COLOURS[outcome],
                    lw=0.7,
                    marker=marker,
                    label=outcome,
                )
        if self._harvest_mm:
            axes.axhline(self._harvest_mm, color="#444444", ls="--", lw=1, label="harvest size")
        axes.set(ylabel="Diameter, mm", ylim=(0, None))
        _add_legend(axes)

    def _plot_counts(self, axes: Any) -> None:
        dates = self._convert_to_plot_dates(np.array([event["taken_s"] for event in self.image_events]))
        marker = "." if len(dates) < 12 else ""
        classes = sorted({name for event in self.image_events for name in event["by_class"]})
        for index, name in enumerate(classes):
            counts = [event["by_class"].get(name, 0) for event in self.image_events]
            line_style = ("-", "--", ":")[index % 3]
            colour = ("#222222", "#CC79A7", "#56B4E9")[index // 3 % 3]
            axes.plot(dates, counts, line_style, color=colour, marker=marker, label=f" {name}")
        for key, label in (("ready", "ready"), ("picked", "picked so far")):
            counts = [event[key] for event in self.image_events]
            axes.plot(dates, counts, color=OUTCOME_COLOURS[key], marker=marker, label=label)
        axes.set(ylabel="Caps", ylim=(0, None))
        _add_legend(axes)

    def _convert_to_plot_dates(self, times_s: Any) -> Any:
        return (self._start_timestamp_s + times_s) / 86400  # Matplotlib dates are days since the epoch

    def _query_observations(self, cap_stride: int) -> sqlite3.Cursor:
        """Select the observations of every `cap_stride`-th cap, ordered by cap and then by time."""
        return self._journal.execute(
            "SELECT items.number, observation.time_s, observation.diameter_mm, observation.class, observation.score, "
            "outcome FROM items JOIN observations AS observation ON item = id "
            "WHERE lot = ? AND items.number % ? = 0 ORDER BY items.number, observation.number",
            (self.lot_id, cap_stride),
        )


def _add_legend(axes: Any) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
