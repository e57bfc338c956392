"""The cross-validated figures of a taught classifier, for JSON and for the terminal."""

from typing import Any

import numpy as np

from ..common.output import format_counts, print_summary
from .linear_head import compute_balanced_accuracy
from .teaching import TaughtClassifier

ACCEPTED_NAMES = ("good", "ok", "pass", "accept")
MAX_PRINTED_CLASS_COUNT = 12  # of the confusion matrix's columns


def create_report(taught: TaughtClassifier) -> dict[str, Any]:
    """Return the figures. A class's false-accept rate is the share of the other classes' photos that get its label."""
    examples = taught.examples
    class_ids, labels = examples.class_ids, taught.labels
    predicted_by_view = taught.probabilities.argmax(axis=-1)
    predicted_ids = predicted_by_view[:, 0]
    confusion = np.zeros((len(examples.class_names), len(labels)), int)
    np.add.at(confusion, (class_ids, predicted_ids), 1)
    classes = {}
    for class_id, name in enumerate(examples.class_names):
        is_member, has_label = class_ids == class_id, predicted_ids == class_id
        classes[name] = {
            "photos": int(is_member.sum()),
            "false_accept_rate": None if taught.is_anomaly else round(float(has_label[~is_member].mean()), 4),
            "false_reject_rate": round(float(1 - has_label[is_member].mean()), 4),
        }
    accepted_name = next((name for name in classes if taught.is_anomaly or name.casefold() in ACCEPTED_NAMES), None)
    accuracies = {
        "accuracy": (predicted_ids == class_ids).mean(),
        "balanced_accuracy": compute_balanced_accuracy(class_ids, predicted_ids),
        "augmented_accuracy": (predicted_by_view[:, 1:] == class_ids[:, None]).mean(),
        "background_accuracy": taught.background_accuracy,
    }
    return {
        "kind": "anomaly" if taught.is_anomaly else "classes",
        "labels": list(labels),
        "photos": len(class_ids),
        "groups": taught.group_count,
        "framing": examples.framing,
        **{key: None if taught.is_anomaly else round(float(value or 0), 4) for key, value in accuracies.items()},
        "accepted_class": accepted_name,
        **{key: accepted_name and classes[accepted_name][key] for key in ("false_accept_rate", "false_reject_rate")},
        "classes": classes,
        "confusion_matrix": confusion.tolist(),
        "wrong": [
            {
                "file": str(examples.paths[index]),
                "class": labels[class_ids[index]],
                "label": labels[predicted_ids[index]],
                "score": round(float(taught.probabilities[index, 0].max()), 3),
            }
            for index in np.flatnonzero(predicted_ids != class_ids)
        ],
        "warnings": [*examples.warnings, *taught.warnings],
    }


def print_report(report: dict[str, Any]) -> None:
    """Print a result of `create_report` that also has the keys `output` and `sheet`."""
    classes, accepted_name = report["classes"], report["accepted_class"]
    facts = {"photos": format_counts({name: rates["photos"] for name, rates in classes.items()})}
    if report["groups"] < report["photos"]:
        facts["near-duplicates"] = f"{report['photos'] - report['groups']}, each kept in one fold with its original"
    if report["framing"] == "whole":
        facts["framing"] = "whole photos, not crops around an item; for a belt, teach again from --save-crops"
    if report["kind"] == "anomaly":
        facts["labels"] = f"{' or '.join(report['labels'])}; with one class, it flags whatever differs from it"
    else:
        facts["accuracy"] = f"{report['accuracy']:.1%}, cross-validated"
        facts["augmented"] = f"{report['augmented_accuracy']:.1%} with other poses, light, blur and backgrounds"
    if report["false_accept_rate"] is not None:
        facts["false accepts"] = f"{report['false_accept_rate']:.1%} of the other photos were labelled {accepted_name}"
    if accepted_name:
        facts["false rejects"] = f"{report['false_reject_rate']:.1%} of the {accepted_name} photos got another label"
    facts["sheet"] = f"{report['sheet']}: {len(report['wrong'])} wrong, then the closest calls"
    print_summary(f"Wrote {report['output']}.", facts)
    if report["kind"] != "anomaly":
        _print_confusion_matrix(report)


def _print_confusion_matrix(report: dict[str, Any]) -> None:
    column_count = len(report["labels"]) if len(report["labels"]) <= MAX_PRINTED_CLASS_COUNT else 0
    rows = [["class \\ label", *report["labels"][:column_count], "false accepts", "false rejects"]]
    for (name, rates), counts in zip(report["classes"].items(), report["confusion_matrix"], strict=True):
        percentages = (f"{rates[key]:.1%}" for key in ("false_accept_rate", "false_reject_rate"))
        rows.append([name, *map(str, counts[:column_count]), *percentages])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for name, *cells in rows:
        print(f"  {name:<{widths[0]}}", *map(str.rjust, cells, widths[1:]), sep="  ")
