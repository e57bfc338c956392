"""The start-up sequence of a line, shared by `edge run` and `run_line`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from edge.config.bundled import get_bundled_configs
from edge.config.load import find_config
from edge.config.schema import Machine
from edge.core.clock import NO_REALTIME_PRIORITY_WARNING, RealTimeScheduler, can_set_realtime_priority
from edge.core.detections import Detector
from edge.core.timing import StageTimers
from edge.inference import loading
from edge.runtime import factory
from edge.runtime.components import Hardware
from edge.runtime.line import Line
from edge.runtime.recipes import RecipeCatalog
from edge.runtime.restore import RestoredRun, restore_run
from edge.runtime.service import LineService


@dataclass(frozen=True)
class PreparedLine:
    """Everything that can fail before a lot is created has succeeded."""

    config: Machine
    hardware: Hardware
    detector: Detector
    stages: StageTimers
    journal_path: Path
    restored: RestoredRun

    @contextmanager
    def open_service(self) -> Iterator[LineService]:
        """Yield the service of a stopped line. On exit the outputs go off, and the line's fault, if any, is raised."""
        settings = self.restored.settings
        with (
            ExitStack() as after_line,
            factory.open_line(
                self.config,
                self.hardware,
                self.detector,
                self.journal_path,
                self.stages,
                lot_name=self.restored.lot_name,
                active_config=settings.apply_to(self.config),
            ) as line,
        ):
            yield after_line.enter_context(closing(LineService(line, self.config, self.stages, settings)))

    def collect_warnings(self, line: Line) -> list[str]:
        """Return the start-up messages for the operator. Lack of real-time priority is also logged in the journal."""
        warnings = list(self.restored.messages)
        if line.conveyor and isinstance(line.clock, RealTimeScheduler) and not can_set_realtime_priority():
            line.journal.log_event(line.clock(), "no_priority")
            warnings.append(NO_REALTIME_PRIORITY_WARNING)
        return warnings


@contextmanager
def prepare_line(
    config: Machine, journal_path: Path, *, hardware: Hardware | None = None, restore_settings: bool = True
) -> Iterator[PreparedLine]:
    """Claim the real board unless `hardware` is given, load the model, and read the previous run's settings."""
    stages = StageTimers()
    # The board comes first, so that outputs left on by a killed process go off at once.
    with nullcontext(hardware) if hardware else factory.open_hardware(config) as opened_hardware:
        detector = loading.open_detector(config, stages)
        loading.warm_up_detector(config, detector)
        RecipeCatalog(config, detector.class_names)  # raises for an unknown class before a lot is created
        if hardware and hardware.is_simulated:
            yield PreparedLine(config, opened_hardware, detector, stages, journal_path, RestoredRun())
        else:
            restored = restore_run(journal_path, config, use_defaults=not restore_settings)
            real_hardware = factory.attach_frame_allocator(opened_hardware, detector)
            yield PreparedLine(config, real_hardware, detector, stages, journal_path, restored)


def get_journal_path(path_or_name: str | Path, config: Machine) -> Path:
    """Return the config's `journal`, or NAME.sqlite beside the config file (for a bundled one, in this directory)."""
    path = find_config(path_or_name)
    if path in get_bundled_configs().values():
        path = Path(path.name)
    return config.journal or path.with_suffix(".sqlite")
