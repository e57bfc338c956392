"""Annotates a shelf's latest image with the state of each cap."""

from pathlib import Path

import numpy as np

from edge.core.arrays import ImageArray
from edge.measurement.ellipse import Ellipses, compute_major_axis, sample_unit_circle
from edge.shelf.snapshot import ShelfSnapshot
from edge.shelf.tracks import HOUR_S

from ..common.drawing import GRAY_BGR, draw_label, draw_outline, write_image

READY_BGR = (0, 159, 230)
GROWING_BGR = (233, 180, 86)


def render_annotated_image(snapshot: ShelfSnapshot) -> ImageArray:
    """Return the image with each cap's outline, diameter and hours to harvest.

    Ready caps are orange, growing caps are blue, and caps truncated by the image border are gray.
    """
    assert snapshot.image is not None and snapshot.taken_at is not None
    image = snapshot.image.copy()
    scale = snapshot.image_scale
    centres_px = np.array([cap.centre_px for cap in snapshot.caps]).reshape(-1, 2) * scale
    shapes_px = np.array([cap.shape_px for cap in snapshot.caps]).reshape(-1, 2, 2) * scale**2
    radial_vectors_px = Ellipses(centres_px, shapes_px).compute_radial_vectors(sample_unit_circle(48))
    colours = [READY_BGR if cap.ready else GROWING_BGR if cap.diameter_mm else GRAY_BGR for cap in snapshot.caps]
    for centre_px, offsets_px, colour in zip(centres_px, radial_vectors_px, colours, strict=True):
        draw_outline(image, centre_px + offsets_px, colour)
    for cap, (x_px, y_px), size_px, colour in zip(
        snapshot.caps, centres_px, compute_major_axis(shapes_px), colours, strict=True
    ):
        if not cap.diameter_mm or size_px <= 34:
            continue
        diameter_label = f"{cap.diameter_mm:.1f}"
        if cap.harvest_at and size_px > 48:
            hours_to_harvest = (cap.harvest_at - snapshot.taken_at) / HOUR_S
            draw_label(image, diameter_label, (x_px, y_px - 7), colour, 0.38)
            draw_label(image, f"{hours_to_harvest:.0f} h", (x_px, y_px + 7), colour, 0.38)
        else:
            draw_label(image, diameter_label, (x_px, y_px), colour, 0.38)
    return image


def write_annotated_image(snapshot: ShelfSnapshot, target: Path, producer: str) -> None:
    write_image(target, render_annotated_image(snapshot), producer)
