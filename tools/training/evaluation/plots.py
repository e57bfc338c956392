"""The figures of `edge eval` and `edge study`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge.core.file_writing import Row

from ...common.figures import COLOURS, create_figure_file
from .scores import EvaluationMetrics

MAX_PLOTTED_CLASSES = 18  # those with the most labels; the JSON has all


def _select_plotted_classes(scores: EvaluationMetrics) -> list[int]:
    negated_counts = [-row["labelled"] for row in scores.by_class.values()]
    return sorted(np.argsort(negated_counts, kind="stable")[:MAX_PLOTTED_CLASSES].tolist())


def plot_confusion_matrix(scores: EvaluationMetrics, caption: str, target: Path) -> None:
    class_ids = _select_plotted_classes(scores)
    all_names = list(scores.by_class)
    names = [all_names[index] for index in class_ids]
    counts = np.array(scores.confusion)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    # The background row has no total, so normalise it by column.
    fractions[-1] = counts[-1] / counts.sum(axis=0).clip(1)
    cells = np.ix_([*class_ids, -1], [*class_ids, -1])
    side_inches = 3.2 + 0.35 * len(names)
    with create_figure_file(target, caption, side_inches, side_inches + 0.8) as figure:
        axes = figure.subplots()
        axes.imshow(fractions[cells], cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts[cells]):
            if min(row, column) < len(names):
                colour = "white" if fractions[cells][row, column] > 0.55 else "black"
                axes.text(column, row, count, ha="center", va="center", color=colour)
        axes.set_xticks(range(len(names) + 1), [*names, "(missed)"], rotation=30, ha="right")
        axes.set_yticks(range(len(names) + 1), [*names, "(background)"])
        axes.set(xlabel="Predicted", ylabel="Labelled", title=f"At IoU 0.5 and a score of {scores.least_score:g}")


def plot_pr_curves(scores: EvaluationMetrics, caption: str, target: Path) -> None:
    names = [
        name
        for index, name in enumerate(scores.by_class)
        if index in _select_plotted_classes(scores) and name in scores.pr_curves
    ]
    with create_figure_file(target, caption, 4, 6) as figure:
        axes = figure.subplots()
        lines = []
        for index, name in enumerate(names):
            row = scores.by_class[name]
            colour = COLOURS[index % len(COLOURS)]
            line_style = ("-", "--", ":")[index // len(COLOURS)]
            lines += axes.plot(np.linspace(0, 1, 101), scores.pr_curves[name], line_style, color=colour)
            axes.plot(row["recall"], row["precision"], "o", color=colour, clip_on=False)
        entries = [f" {name}: {scores.by_class[name]['map50']:.3f}" for name in names]
        axes.legend(lines, entries, title="AP50", loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision")
        axes.set_title(f"At IoU 0.5; dots mark a score of {scores.least_score:g}")


def plot_study(rows: Sequence[Row], caption: str, target: Path) -> None:
    with create_figure_file(target, caption, 1.1 + 0.25 * len(rows)) as figure:
        axes = figure.subplots()
        for index, row in enumerate(rows):
            map50 = row["map50"]
            colour = COLOURS[1 if row["split"] == "random" else 0]
            axes.errorbar(map50["mean"], index, xerr=map50["deviation"], fmt="|", ms=12, color=colour)
            axes.plot(map50["seeds"], [index] * len(map50["seeds"]), "o", ms=4, color=colour, alpha=0.55)
            axes.text(1.03, index, row["verdict"], va="center", color="#444444")
        axes.set_yticks(
            range(len(rows)), [f"{row['network']}, {row['channels']}, {row['split']} split" for row in rows]
        )
        axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5), xlabel="mAP50: each seed, the mean and one deviation")
        axes.grid(axis="x")
