"""Formats a lot summary as the text and tables that the terminal and the HTML report share."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import floor, log10
from typing import NamedTuple

from edge.config.conditions import describe_feature

from .summary import LotSummary, convert_to_local_time

NO_GRADE_LABEL = "(no grade)"
OUTCOME_DESCRIPTIONS = {
    "struck": "hit by the wrong valve or not squarely, so it may be in any bin",
    "too_close": "too close to a neighbour",
    "late": "decided too late",
    "uncertain": "its position was too uncertain to aim at",
    "timed_out": "its valve had been on too long",
    "resting": "its coil was resting",
    "full": "its channels were full",
    "busy": "its cylinder was not back yet",
    "off_hanger": "too far from its hanger",
    "no_grade": "no grade fits",
    "outside_lanes": "outside the lanes",
    "stopped": "in the machine when it stopped",
}
EVENT_LABELS = {
    "stop": "stops by the operator",
    "speed_limit": "changes of the speed that vision allows",
    "belt_scale": "corrections of the odometer by the camera",
    "camera_pose": "corrections for a slightly rotated camera",
    "glimpse": "detections too faint to count",
    "missed_pulse": "hangers that the sensor missed",
    "extra_pulse": "false pulses from the hanger sensor",
    "channel_full": "times that a channel filled",
    "limits": "edits of a recipe's limits",
    "test_fire": "valves test-fired",
    "disk_low": "warnings of a full disk",
    "collect_failed": "periods in which frames to train on could not be saved",
    "picture": "pictures",
    "picture_skipped": "pictures that could not be used",
    "camera_moved": "times that the camera moved",
    "new_view": "times that the bed was no longer recognised",
    "panel_error": "errors in the panel",
    "no_priority": "starts without real-time priority",
    "clock_jump": "jumps of the clock",
    "log_missing": "starts without the journal's -wal file, so earlier rows may be missing",
}
# Shown in another table, or not useful alone. A kind in neither collection is listed under its own name.
UNLISTED_EVENTS = (
    *("fault", "reset", "start", "closed", "closed_with_reader", "new_lot", "speed", "recipe"),
    *("unseen_belt", "dropped_frames", "channel_free", "earlier_photos", "origin", "settings", "notice_dismissed"),
)
SHELF_OUTCOMES = {
    "growing": "On the bed at the last picture, and not ready to pick.",
    "ready": "On the bed at the last picture, and meets the harvest criteria.",
    "picked": "Gone from the bed between two pictures.",
    "lost": "No longer tracked, with no sign of a pick: it stayed unobserved, or the camera's view of the bed changed.",
}
NO_GRADE_DESCRIPTION = "The picture's edge cut the cap, so it has no size, or no grade rule matches it."
MAX_LISTED_CHANGES = 100
LOT_STATE_MESSAGES = {
    "open": "This lot is still open.",
    "cut off": "This lot was cut off, as by a kill or a power cut. Items then in the machine are not recorded.",
}
ORIGIN_NOTICES = {
    "simulated": "This lot is simulated. Its items are not real produce.",
    "mixed": "This lot is simulated, but also has real caps: a real shelf resumed it under release 0.1.0.",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]  # empty for a list of name-value pairs
    rows: Sequence[Sequence[str]]
    numeric_columns: range = range(0)  # right-aligned


def is_shelf_lot(lot: LotSummary) -> bool:
    return bool(lot["machine"] == "shelf")


def format_lot_label(lot: LotSummary) -> str:
    label = f"{'Simulated lot' if lot['simulated'] else 'Lot'} {lot['id']}"
    return f"{label} of {lot['journal']}" if "journal" in lot else label


def list_notices(lot: LotSummary) -> list[str]:
    return [notice for notice in (ORIGIN_NOTICES.get(lot["origin"]), LOT_STATE_MESSAGES.get(lot["state"])) if notice]


def get_lot_span_s(lot: LotSummary) -> tuple[float, float]:
    """Return the lot's start in lot time, and its length. A shelf's are those of its images' capture times."""
    if (first_s := lot.get("first_image_s")) is None:
        return 0, lot["duration_s"]
    return first_s, lot["last_image_s"] - first_s


def format_lot_period(lot: LotSummary) -> str:
    start_s, length_s = get_lot_span_s(lot)
    start = convert_to_local_time(lot, start_s)
    length = f"for {format_duration(length_s)}"
    if is_shelf_lot(lot):
        length = "no usable picture" if lot["first_image_s"] is None else f"pictures over {format_duration(length_s)}"
    return f"{start:%Y-%m-%d %H:%M:%S} (UTC{start.isoformat()[-6:]}), {length}"


def format_duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 120:
        return f"{seconds:.0f} s"
    if minutes < 120:
        return f"{minutes} min"
    if minutes < 2880:
        return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{minutes / 1440:.1f} days"


def format_share(count: int, total: int) -> str:
    """Return `count` as a percentage of `total`, never rounded to 0% or 100%."""
    if not total:
        return "-"
    percent = 100 * count / total
    return "<0.1%" if 0 < percent < 0.1 else ">99.9%" if 99.9 < percent < 100 else f"{percent:.1f}%"


def format_headline_fields(lot: LotSummary) -> dict[str, str]:
    items = lot["items"]
    outcomes = lot["by_outcome"]
    sizes = lot["sizes"]
    fields = {"items": f"{items:,}"}
    if is_shelf_lot(lot):
        fields |= {outcome: f"{outcomes.get(outcome, 0):,}" for outcome in SHELF_OUTCOMES}
    else:
        fields["sorted"] = format_share(outcomes.get("sorted", 0), items)
        fields["items a minute"] = f"{60 * items / max(lot['duration_s'], 1):,.0f}"
    fields["mean size"] = f"{sizes['mean_mm']:.1f} mm" if sizes else "-"
    if lot.get("harvest_mm"):
        fields["harvest size"] = f"{lot['harvest_mm']:g} mm"
    if not is_shelf_lot(lot):
        unseen_mm = lot["unseen_belt_mm"]
        fields["unseen belt"] = f"{unseen_mm / 1000:,.1f} m" if unseen_mm >= 1000 else f"{unseen_mm:g} mm"
    return fields | {"faults": f"{lot['fault_count']:,}"}


def build_lots_table(lots: Sequence[LotSummary]) -> Table:
    rows = [
        (
            f"{lot['id']} of {lot['journal']}" if "journal" in lot else str(lot["id"]),
            lot["name"],
            f"{convert_to_local_time(lot, get_lot_span_s(lot)[0]):%Y-%m-%d %H:%M}",
            lot["state"],
            lot["origin"],
            format_duration(get_lot_span_s(lot)[1]),
            f"{lot['items']:,}",
            "-" if is_shelf_lot(lot) else format_share(lot["by_outcome"].get("sorted", 0), lot["items"]),
            f"{lot['fault_count']:,}",
        )
        for lot in lots
    ]
    return Table(
        "Lots", ("Lot", "Name", "Started", "State", "Origin", "Lasted", "Items", "Sorted", "Faults"), rows, range(5, 9)
    )


def build_totals_table(lots: Sequence[LotSummary]) -> Table:
    """Return each journal's item count by grade, followed by a total row. Simulated lots have their own rows."""
    counts_by_row: dict[tuple[bool, str], Counter[str]] = defaultdict(Counter)
    totals: dict[tuple[bool, str], Counter[str]] = defaultdict(Counter)
    for lot in lots:
        counts = Counter(lot["by_grade"]) + Counter({NO_GRADE_LABEL: lot["items"] - sum(lot["by_grade"].values())})
        counts_by_row[lot["simulated"], lot["journal"]] += counts
        totals[lot["simulated"], "All"] += counts
    grades = list(dict.fromkeys(grade for counts in totals.values() for grade in counts))
    rows = [
        [
            f"{name} (simulated)" if is_simulated else name,
            *(f"{n:,}" for n in (counts.total(), *map(counts.__getitem__, grades))),
        ]
        for (is_simulated, name), counts in (*counts_by_row.items(), *totals.items())
    ]
    return Table("Journals", ("Journal", "Items", *grades), rows, range(1, len(grades) + 2))


def build_index_tables(lots: Sequence[LotSummary]) -> list[Table]:
    """Return the tables that follow the list of lots."""
    return [build_totals_table(lots)] if lots and "journal" in lots[0] else []


def build_grades_table(lot: LotSummary) -> Table:
    """Return a table with a row per grade, followed by a total row."""
    outcome_columns = list(dict.fromkeys([*SHELF_OUTCOMES, *lot["by_outcome"]])) if is_shelf_lot(lot) else ["sorted"]

    def build_row(name: str, summary: LotSummary) -> list[str]:
        items, sizes = summary["items"], summary["sizes"]
        counts = [summary["by_outcome"].get(outcome, 0) for outcome in outcome_columns]
        if not is_shelf_lot(lot):
            counts.append(items - counts[0])
        size = f"{sizes['mean_mm']:.1f} ± {sizes['deviation_mm']:.1f}" if sizes else "-"
        return [name, f"{items:,}", format_share(items, lot["items"]), *(f"{count:,}" for count in counts), size]

    outcome_headings = map(str.capitalize, outcome_columns) if is_shelf_lot(lot) else ("Sorted", "Unsorted")
    header = ["Grade", "Items", "Share", *outcome_headings, "Size, mm"]
    rows = [*(build_row(grade["grade"] or NO_GRADE_LABEL, grade) for grade in lot["grades"]), build_row("All", lot)]
    return Table("Grades", header, rows, range(1, len(header)))


def build_grade_detail_tables(lot: LotSummary) -> list[Table]:
    """Return the tables that follow the grades: a hanger line's channels, or a shelf's terms."""
    if is_shelf_lot(lot):
        return [Table("Terms", (), [*SHELF_OUTCOMES.items(), (NO_GRADE_LABEL, NO_GRADE_DESCRIPTION)])]
    rows = [
        (
            str(channel["channel"]),
            channel["grade"],
            f"{channel['items']:,}",
            format_share(channel["items"], lot["items"]),
            f"{channel['full_count']:,}",
        )
        for channel in lot["channels"]
    ]
    return [Table("Channels", ("Channel", "Grade", "Sorted", "Share", "Times full"), rows, range(2, 5))] if rows else []


def build_detail_tables(lot: LotSummary) -> list[Table]:
    """Return the non-empty tables that follow the charts."""
    unsorted = (
        {} if is_shelf_lot(lot) else {name: count for name, count in lot["by_outcome"].items() if name != "sorted"}
    )
    reasons = {
        f"{name}: {OUTCOME_DESCRIPTIONS[name]}" if name in OUTCOME_DESCRIPTIONS else name: count
        for name, count in unsorted.items()
    }
    tables = [
        _build_features_table(lot),
        *(
            _build_counts_table(f"Feature {name}", "Label", counts, lot["items"])
            for name, counts in lot["by_label"].items()
        ),
        _build_counts_table("Unsorted", "Reason", reasons, lot["items"]),
        _build_counts_table("Classes", "Class", lot["by_class"] if len(lot["by_class"]) > 1 else {}, lot["items"]),
        _build_faults_table(lot),
        _build_events_table(lot),
        Table("The panel's last error", (), [(lot["panel_error"],)] if lot["panel_error"] else []),
        Table("In force at the start" if lot["setups"][1:] else "In force", (), _list_setup_fields(lot["setups"][0])),
        _build_changes_table(lot),
    ]
    return [table for table in tables if table.rows]


def _build_features_table(lot: LotSummary) -> Table:
    """Return the mean and standard deviation of each numeric feature, for each grade that has items."""
    grades = [grade["grade"] or "" for grade in lot["grades"] if grade["items"]]
    rows = []
    for name, feature in lot["features"].items():
        decimal_count = max(2 - floor(log10(max(abs(feature["mean"]), feature["deviation"]) or 1)), 0)
        cells = [
            f"{entry['mean']:,.{decimal_count}f} ± {entry['deviation']:,.{decimal_count}f}" if entry else "-"
            for entry in (*map(feature["by_grade"].get, grades), feature)
        ]
        rows.append([", ".join(filter(None, describe_feature(name))), *cells])
    header = ["Feature", *(grade or NO_GRADE_LABEL for grade in grades), "All"]
    return Table("Features", header, rows, range(1, len(header)))


def _build_counts_table(title: str, heading: str, counts: Mapping[str, int], total: int) -> Table:
    rows = [(name, f"{count:,}", format_share(count, total)) for name, count in counts.items()]
    return Table(title, (heading, "Items", "Share"), rows, range(1, 3))


def _build_faults_table(lot: LotSummary) -> Table:
    rows = [
        (
            _format_time(lot, fault["time_s"]),
            str(fault.get("name")),
            "-" if fault["reset_s"] is None else format_duration(fault["reset_s"] - fault["time_s"]),
            str(fault.get("message")),
        )
        for fault in lot["faults"]
    ]
    title = "Faults"
    if lot["fault_count"] > len(rows):
        by_name = ", ".join(f"{name} {count:,}" for name, count in lot["faults_by_name"].items())
        title += f": the last {len(rows)} of {lot['fault_count']:,} ({by_name})"
    return Table(title, ("Time", "Name", "Reset after", "Message"), rows)


def _build_events_table(lot: LotSummary) -> Table:
    events = lot["events"]
    counts = {
        "items given the fallback grade for a low score": lot["by_doubt"].get("low_score"),
        "items given the fallback grade because their observations disagreed": lot["by_doubt"].get("looks_disagree"),
        "items given the fallback grade for an unreliable size": lot["by_doubt"].get("unreliable_size"),
        "items with no clean outline, sized by the box's longer side": lot["by_size_from"].get("box"),
        "items with no size": lot["items"] - (lot["sizes"]["measured"] if lot["sizes"] else 0),
        "stretches of belt that passed unseen": events.get("unseen_belt"),
        "frames dropped by the camera": lot["dropped_frames"],
        **{text: events.get(kind) for kind, text in EVENT_LABELS.items()},
        **{
            kind.replace("_", " "): count
            for kind, count in events.items()
            if kind not in (*EVENT_LABELS, *UNLISTED_EVENTS)
        },
    }
    rows = [(text, f"{count:,}") for text, count in counts.items() if count]
    return Table("Also recorded", ("What", "Count"), rows, range(1, 2))


def _build_changes_table(lot: LotSummary) -> Table:
    rows = [
        (_format_time(lot, setup["time_s"]), *field)
        for setup in lot["setups"][1:]
        for field in _list_setup_fields(setup)
    ]
    title = "Changes"
    if len(rows) > MAX_LISTED_CHANGES:
        title += f": the last {MAX_LISTED_CHANGES} of {len(rows):,}"
    return Table(title, ("Time", "Of", "To"), rows[-MAX_LISTED_CHANGES:])


def _list_setup_fields(setup: LotSummary) -> list[tuple[str, str]]:
    return [(field, text) for field, text in setup.items() if field != "time_s"]


def _format_time(lot: LotSummary, time_s: float) -> str:
    """Format a lot time as local time, with the date if it differs from the lot's start date."""
    time = convert_to_local_time(lot, time_s)
    return f"{time:%H:%M:%S}" if time.date() == convert_to_local_time(lot, 0).date() else f"{time:%Y-%m-%d %H:%M:%S}"
