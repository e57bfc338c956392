"""The files that `edge bench` writes for one result."""

from dataclasses import dataclass
from pathlib import Path

from edge.core.file_writing import write_atomically, write_spreadsheet_csv
from edge.core.provenance import write_marked

from ..common.output import validate_plot_path
from ..common.overwrite import Output
from ..common.recognizers import match_csv_header, match_json_keys, match_mark
from .results import BenchmarkResult
from .rows import COLUMNS, generate_rows


@dataclass(frozen=True)
class ResultFiles:
    json_path: Path | None
    csv_path: Path | None
    plot_path: Path | None
    modes_plot_path: Path | None = None  # for a sweep only

    def list_outputs(self) -> list[Output]:
        """Return the outputs to check. Raises InputError for an unsupported figure format."""
        validate_plot_path(self.plot_path)
        validate_plot_path(self.modes_plot_path)
        return [
            Output(self.json_path, match_json_keys("format", "view", "board", "conditions", "series")),
            Output(self.csv_path, match_csv_header(COLUMNS)),
            Output(self.plot_path, match_mark("bench")),
            Output(self.modes_plot_path, match_mark("bench")),
        ]

    def write_data(self, result: BenchmarkResult) -> None:
        if self.json_path:
            with write_atomically(self.json_path) as temporary_path:
                temporary_path.write_text(result.model_dump_json(), encoding="utf-8")
        if self.csv_path:
            write_spreadsheet_csv(self.csv_path, COLUMNS, lambda: generate_rows(result))

    def write_figures(self, runs: dict[str, BenchmarkResult]) -> None:
        """Plot one run, or two to compare. Call this after all measurement: Matplotlib raises the peak memory."""
        if not (self.plot_path or self.modes_plot_path):
            return
        from . import plots

        if self.plot_path:
            with write_marked(self.plot_path, "bench") as temporary_path:
                plots.plot_results(runs, temporary_path)
        if self.modes_plot_path:
            with write_marked(self.modes_plot_path, "bench") as temporary_path:
                plots.plot_modes(next(iter(runs.values())), temporary_path)


def list_suite_files(directory: Path) -> tuple[ResultFiles, ResultFiles]:
    """Return the files of the stages and of the sweep in a `--suite` directory."""
    return (
        ResultFiles(*(directory / name for name in ("stages.json", "stages.csv", "stages.pdf"))),
        ResultFiles(*(directory / name for name in ("sweep.json", "sweep.csv", "sweep.pdf", "modes.pdf"))),
    )
