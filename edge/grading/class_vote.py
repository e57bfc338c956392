"""The class vote over an item's observations, weighted by score."""

from collections.abc import Iterable

from edge.core.item import ClassVotes


def collect_class_votes(class_scores: Iterable[tuple[str, float]]) -> ClassVotes:
    """Group (class name, score) pairs by class name."""
    votes: dict[str, list[float]] = {}
    for class_name, score in class_scores:
        votes.setdefault(class_name, []).append(score)
    return votes


def select_class(votes: ClassVotes) -> str:
    """Return the class with the highest total score; in a tie, the one that was observed first."""
    return max(votes, key=lambda class_name: sum(votes[class_name]))


def compute_class_score(votes: ClassVotes, class_name: str) -> float:
    """Return the mean score of `class_name`, where an observation of another class counts as zero."""
    return sum(votes[class_name]) / sum(map(len, votes.values()))
