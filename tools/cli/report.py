"""The `edge report` and `edge archive` commands."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from edge.core.file_writing import write_atomically

from ..common.output import print_json, print_summary, show_progress
from ..common.overwrite import Output, check_outputs, check_targets
from ..common.recognizers import is_html_report
from . import options

JournalArgument = Annotated[Path, typer.Argument(help="The file that edge run or edge simulate --journal wrote.")]


def report(
    journals: Annotated[
        list[Path], typer.Argument(help="One or more files that edge run, edge simulate or edge archive wrote.")
    ],
    lot: Annotated[
        list[str] | None, typer.Option(metavar="L", help="A lot number, name or `last`. Repeatable. Default: all lots.")
    ] = None,
    csv: options.CsvOption = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained HTML report.")] = None,
    decimal_comma: Annotated[
        bool, typer.Option("--decimal-comma", help="Write the CSV as 1,5;2,5, for a spreadsheet that expects it.")
    ] = False,
    overwrite: options.Overwrite = False,
    as_json: options.JsonOption = False,
) -> None:
    """Report each lot's grades, sizes, throughput, unsorted items and faults. The line may be running."""
    from edge.journal.database import get_missing_log_warning, list_database_files

    from ..reporting.page import render_html_report
    from ..reporting.rows import MAX_EXCEL_ROWS, is_items_csv, write_items_csv
    from ..reporting.sources import merge_lots, open_sources, translate_sqlite_errors
    from ..reporting.terminal import format_report_lines

    notes = []
    with ExitStack() as resources:
        sources_by_path = open_sources(journals, lot or (), resources)
        paths, sources = list(sources_by_path), list(sources_by_path.values())
        lots = merge_lots(sources)
        outputs = [
            Output(csv, lambda path: is_items_csv(path, (source.connection for source in sources))),
            Output(html, is_html_report),
        ]
        check_outputs(outputs, [file for path in paths for file in list_database_files(path)], overwrite=overwrite)
        if html:
            title = paths[0].name if len(paths) == 1 else f"{len(paths)} journals"
            with write_atomically(html) as temporary_path:
                temporary_path.write_text(render_html_report(title, lots), "utf-8", errors="replace")
            notes.append(f"Wrote {html}.")
        if csv:
            with (
                translate_sqlite_errors(" or ".join(map(str, paths))),
                show_progress("Writing rows") as report_progress,
            ):
                row_count = write_items_csv(sources, csv, report_progress, use_decimal_comma=decimal_comma)
            notes.append(f"Wrote {row_count:,} rows to {csv}.")
            if row_count >= MAX_EXCEL_ROWS:
                notes[-1] += f" A spreadsheet shows only {MAX_EXCEL_ROWS:,}; choose fewer lots with --lot."
    if as_json:
        result = {"journal": str(paths[0]), "items": sum(summary["items"] for summary in lots), "lots": lots}
        simulated_item_count = sum(summary["items"] for summary in lots if summary["simulated"])
        warning = " ".join(filter(None, map(get_missing_log_warning, paths))) or None
        print_json(
            {**result, "warning": warning, "simulated_items": simulated_item_count, "journals": [*map(str, paths)]}
        )
    else:
        text = "\n".join([*(format_report_lines(lots) if lots else ["The journal has no lots."]), *notes]).rstrip()
        print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def archive(
    journal: JournalArgument,
    destination: Annotated[Path, typer.Argument(help="The archive to create, preferably on another disk.")],
    keep: Annotated[
        int, typer.Option(metavar="N", min=0, max=options.MAX_INT64, help="The number of newest lots to keep.")
    ] = 1,
    as_json: options.JsonOption = False,
) -> None:
    """Move old lots to a separate journal and free their disk space. The line may be running."""
    from edge.journal.archive import archive_lots
    from edge.journal.database import list_database_files, open_journal
    from edge.journal.lots import list_lot_ids

    from ..reporting.sources import translate_sqlite_errors

    check_targets([destination], list_database_files(journal))
    with translate_sqlite_errors(journal), show_progress("Archiving") as report_progress:
        result = archive_lots(journal, destination, keep, report_progress)
    simulated_lots = []
    if result.lots:
        with translate_sqlite_errors(destination), closing(open_journal(destination)) as reader:
            simulated_lots = list_lot_ids(reader, is_simulated=True)
    if as_json:
        archive_path = str(destination) if result.lots else None
        print_json({"archive": archive_path, **result._asdict(), "simulated_lots": simulated_lots})
        return
    if result.removed_leftover_items:
        leftover_count = result.removed_leftover_items
        print(f"Finished an interrupted archive: removed {leftover_count:,} items that were already copied.")
    if result.lots:
        fields = {
            "lot numbers": " to ".join(map(str, sorted({result.lots[0], result.lots[-1]}))),
            "items": f"{result.items:,}",
            "freed": f"{result.freed_mb} MB",
        }
        if simulated_lots:
            fields["simulated lot numbers"] = ", ".join(map(str, simulated_lots))
        print_summary(f"Moved to {destination}, which edge report reads too.", fields)
    elif not result.removed_leftover_items:
        print(
            f"Nothing to move, with the newest {keep} and the newest real lot kept. "
            "Start a new lot, or close the line and give --keep 0."
        )
