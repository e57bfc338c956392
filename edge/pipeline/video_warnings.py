"""The reasons why the count of a video may be wrong, each with its cause and its times."""

from collections.abc import Sequence

from edge.pipeline.video_inspector import VideoInspector
from edge.sources.frame_quality import Incident, IncidentKind

MAX_LISTED_PERIODS = 8
MIN_REJECTED_COUNT = 3
MIN_OBJECT_CONTRAST_LEVELS = 20
_INCIDENT_MESSAGES: dict[IncidentKind, str] = {
    "dark": "The image is dark {}, so items may have passed uncounted. Check the lamp and the camera's exposure.",
    "blank": "The image is blank {}, so items may have passed uncounted. Check the camera's cable and the recorder.",
    "frozen": "The image is frozen {}, so items may have passed uncounted. Check the camera and the recorder.",
    "missing": "Frames are missing {}, so items may have passed uncounted. Check that the recorder keeps up.",
    "untracked": (
        "Items could not be followed between frames {}, so the count may be wrong there. "
        "They move too far per frame, or the video is cut: record without cuts, at a higher frame rate."
    ),
}


def describe_incidents(incidents: Sequence[Incident]) -> list[str]:
    """Return one warning for each kind of incident."""
    periods_by_kind = {kind: [each for each in incidents if each.kind == kind] for kind in _INCIDENT_MESSAGES}
    return [_INCIDENT_MESSAGES[kind].format(_format_periods(each)) for kind, each in periods_by_kind.items() if each]


def list_warnings(inspector: VideoInspector, name: str, item_count: int) -> list[str]:
    """Return the warnings for the video `name`, after `inspector` has been flushed and has counted `item_count`."""
    follower = inspector.follower
    warnings = describe_incidents(follower.incident_log.incidents)
    model_remedy = "Check --model and --class, that the image is sharp and not stretched, or try --model blobs."
    if inspector.rejected_count >= max(MIN_REJECTED_COUNT, item_count / 2):
        warnings.append(
            f"{inspector.rejected_count} moving objects in {name} had too low a score to be counted. {model_remedy}"
        )
    elif item_count:
        pass
    elif not follower.classifier.has_been_lit and not inspector.confirmed_count:
        warnings.append(f"The image is dark in all of {name}. Check the lamp and the camera's exposure.")
    elif not inspector.has_moved:
        warnings.append(f"Nothing moves in {name}, so nothing crosses its middle. For stills, use `edge detect`.")
    elif inspector.confirmed_count:
        warnings.append(
            f"{inspector.confirmed_count} items are detected in {name}, but none crosses its middle moving "
            f"{inspector.travel}. Aim the camera so that they do."
        )
    elif follower.max_contrast_levels > MIN_OBJECT_CONTRAST_LEVELS:
        warnings.append(
            f"Things move in {name}, but no item is detected. If the belt is not empty, the model does not recognise "
            f"its items. {model_remedy}"
        )
    return warnings


def _format_periods(incidents: Sequence[Incident]) -> str:
    periods = [
        f"from {start_s:.2f} to {end_s:.2f} s" if end_s > start_s else f"at {start_s:.2f} s"
        for _, start_s, end_s in incidents[:MAX_LISTED_PERIODS]
    ]
    if other_count := len(incidents) - len(periods):
        periods.append(f"and {other_count} more times up to {incidents[-1].end_s:.2f} s")
    return ", ".join(periods)
