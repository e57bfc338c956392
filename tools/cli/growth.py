"""The `edge growth` command."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from edge.core.file_writing import write_spreadsheet_csv
from edge.core.provenance import write_marked

from ..common.output import format_counts, print_json, print_summary, validate_plot_path
from ..common.overwrite import Output, check_outputs
from ..common.recognizers import match_csv_header, match_mark
from . import options


def growth(
    journal: Annotated[Path, typer.Argument(help="A shelf monitor's journal. The monitor may be running.")],
    lot: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=2**62, help="Default: the last written shelf lot.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Plot sizes and counts: PNG, PDF or SVG.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a row per cap and image.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Plot or export the growth of a shelf's crop."""
    from edge.journal.database import open_journal

    from ..reporting.growth_plot import COLUMNS, GrowthHistory

    validate_plot_path(plot)
    outputs = [Output(plot, match_mark("growth")), Output(csv, match_csv_header(COLUMNS))]
    check_outputs(outputs, [journal], overwrite=overwrite)
    with closing(open_journal(journal)) as connection:
        history = GrowthHistory(connection, lot)
        if plot:
            with write_marked(plot, "growth") as temporary_path:
                history.plot_growth(temporary_path)
        if csv:
            write_spreadsheet_csv(csv, COLUMNS, history.read_rows)
    image_count = len(history.image_events)
    first_at, last_at = history.format_image_time(0), history.format_image_time(-1)
    if as_json:
        period = {"pictures": image_count, "from": first_at, "to": last_at}
        print_json({"lot": history.lot_id, **period, "caps": history.outcome_counts, "simulated": history.is_simulated})
    else:
        image_summary = f"{image_count}, from {first_at} to {last_at}" if image_count else "none"
        print_summary(f"{history.title}.", {"pictures": image_summary, "caps": format_counts(history.outcome_counts)})
