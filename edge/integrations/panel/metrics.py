"""Exports the line's status in the Prometheus text format. Counters start with the process, not with the lot."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from edge.control.state import MachineState
from edge.integrations.panel.context import PanelContext
from edge.runtime.status import ShelfStatus, SorterStatus

Sample = tuple[str, tuple[str, ...], float]  # metric name, label values, value
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_METRIC_DEFINITIONS: dict[str, tuple[str, ...]] = {  # the help text, then the label names
    "line_info": ("The line's title, machine type and recipe.", "line", "machine", "recipe"),
    "state": ("1 for the state that the line is in.", "state"),
    "fault": ("1 while this fault is latched.", "name"),
    "warnings": ("Number of active warnings.",),
    "lot": ("ID of the current lot.",),
    "journal_free_bytes": ("Free space on the journal's disk.",),
    "stage_seconds": ("Duration of a stage over its last 1000 calls.", "stage", "statistic"),
    "sorted_items_total": ("Items sent to their grade's outlet.", "grade"),
    "unsorted_items_total": ("Items not sent to their grade's outlet.", "reason"),
    "belt_speed_meters_per_second": ("The belt's speed.",),
    "belt_set_meters_per_second": ("The belt's speed setpoint.",),
    "belt_fastest_meters_per_second": ("Maximum belt speed that inference can sustain.",),
    "channel_full": ("1 while a channel is full.", "channel", "grade"),
    "unseen_belt_meters_total": ("Belt length that no inference cycle covered.",),
    "dropped_frames_total": ("Frames that were lost, corrupt or repeated.",),
    "caps": ("Caps on the bed.", "grade"),
    "caps_of_class": ("Caps on the bed, by model class.", "class"),
    "ready_caps": ("Caps on the pick list.",),
    "picked_caps_total": ("Caps picked since the journal was created.",),
    "pick_list_stale": ("1 while the pick list is stale and must not be used.",),
    "picture_timestamp_seconds": ("Capture time of the last usable image.",),
    "skipped_pictures_total": ("Images that could not be used.", "reason"),
    "panel_pictures_total": ("Preview images encoded for viewers.",),
}


class _LineCollector:
    def __init__(self, context: PanelContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, labels, value in self._list_samples():
            if name not in families:
                help_text, *label_names = _METRIC_DEFINITIONS[name]
                family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = family_type(f"edge_{name}", help_text, labels=label_names)
            families[name].add_metric(labels, value)
        yield from families.values()

    def _list_samples(self) -> Iterator[Sample]:
        status = self._context.service.get_status()
        yield "line_info", (self._context.title, status.machine, status.recipe), 1
        for state in MachineState:
            yield "state", (state.value,), status.state is state
        if status.fault:
            yield "fault", (status.fault.name,), 1
        yield "warnings", (), len(status.warnings)
        yield "lot", (), status.lot.id
        yield "journal_free_bytes", (), status.journal_free_bytes
        for stage in status.stages:
            yield "stage_seconds", (stage.name, "median"), round(stage.median_ms / 1000, 6)
            yield "stage_seconds", (stage.name, "p99"), round(stage.p99_ms / 1000, 6)
        if isinstance(status.production, ShelfStatus):
            yield from _list_shelf_samples(status.production)
        else:
            yield from _list_sorter_samples(status.production)
        yield "panel_pictures_total", (), self._context.encoder.encoded_count


def _list_sorter_samples(sorter: SorterStatus) -> Iterator[Sample]:
    for grade in sorter.grades:
        yield "sorted_items_total", (grade.name,), grade.total_count
    for entry in sorter.unsorted:
        yield "unsorted_items_total", (entry.outcome.value,), entry.total_count
    yield "belt_speed_meters_per_second", (), sorter.belt.speed_mm_s / 1000
    yield "belt_set_meters_per_second", (), sorter.belt.set_mm_s / 1000
    if sorter.belt.fastest_mm_s is not None:
        yield "belt_fastest_meters_per_second", (), sorter.belt.fastest_mm_s / 1000
    for channel in sorter.channels:
        yield "channel_full", (str(channel.number), channel.grade), channel.full
    yield "unseen_belt_meters_total", (), sorter.total_unseen_mm / 1000
    yield "dropped_frames_total", (), sorter.total_dropped_frames


def _list_shelf_samples(shelf: ShelfStatus) -> Iterator[Sample]:
    for grade in shelf.grades:
        yield "caps", (grade.name,), grade.count
    for name, count in shelf.by_class.items():
        yield "caps_of_class", (name,), count
    yield "ready_caps", (), shelf.ready
    yield "picked_caps_total", (), shelf.picked
    yield "pick_list_stale", (), bool(shelf.stale)
    if shelf.taken_at:
        yield "picture_timestamp_seconds", (), shelf.taken_at
    for reason, count in shelf.skipped_by_reason.items():
        yield "skipped_pictures_total", (reason,), count


def render_metrics(context: PanelContext) -> bytes:
    registry = CollectorRegistry()
    registry.register(_LineCollector(context))
    ProcessCollector(registry=registry)
    return generate_latest(registry)
