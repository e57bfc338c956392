"""Generates and places the items and debris. This ground truth is never visible to the runtime."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge.config.conveyor import BeltConfig
from edge.config.items import ItemsConfig
from edge.config.outlets import FlapTiming
from edge.config.schema import BeltMachine
from edge.core.arrays import FloatArray
from edge.sim.shapes import VERTEX_COUNT, ItemShape

MAX_OVALITY = 0.08
HEIGHT_STD_MM = 3.0
STEM_FRACTION = 0.25
ITEMS_PER_DEBRIS = 20
DELAY_JITTER_RATIO = 0.1  # of a valve's opening and closing times, as a standard deviation
FLAP_GAP_RATIO = 1.3  # the feed's gap for a flap's stroke / the belt's travel during that stroke
MEAN_SPACING_RATIO = 1.3  # mean spacing / minimum spacing, when the belt's speed is chosen for a rate
SOIL_REFLECTANCE = 0.2
STRADDLING_FRACTION = 0.06
NEIGHBOURS_PER_LANE = 6  # how many preceding items can touch an item

KIND_CAP, KIND_STEM, KIND_STAIN = range(3)
BODY_DTYPE = np.dtype(
    [("kind", np.int32), ("cutout", np.int32), ("shape", np.int32)]  # the last two: index + 1, or 0 for an ellipsoid
    + [("is_taken_off", np.bool_)]
    + [
        (name, np.float64)
        for name in (
            "crossing_mm",  # the belt's position when the body is on the camera's axis
            "across_mm",
            "height_mm",  # of its widest section
            "major_mm",  # half its largest diameter
            "minor_mm",
            "half_thickness_mm",
            "angle",
            "reflectance",
            "lobes",  # amplitude of a three-lobed deviation of the outline, which changes no caliper diameter
            "phase",
            "overhang",  # how far its outline reaches beyond `major_mm` from its centre, as a fraction of that
            "motion_start_mm",  # the remaining fields are described in item_motion.py
            "motion_end_mm",
            "lag_ratio",
            "drift_ratio",
            "spin_rad_per_mm",
            "removal_mm",
        )
    ],
    align=True,
)
BodyArray = NDArray[Any]


def get_radii_mm(bodies: BodyArray) -> FloatArray:
    """Return the radius of the circle about each body's centre that encloses it."""
    return np.asarray(bodies["major_mm"] * (1 + bodies["overhang"]))


def get_lane_indices(across_mm: FloatArray, belt: BeltConfig) -> FloatArray:
    return np.asarray(np.floor((across_mm - belt.offset_mm) / belt.lane_width_mm + belt.lanes / 2))


def get_lane_centres_mm(lane_indices: FloatArray | int, belt: BeltConfig) -> FloatArray:
    return np.asarray(belt.offset_mm + (lane_indices + 0.5 - belt.lanes / 2) * belt.lane_width_mm)


def compute_contact_distances_mm(radius_sums_mm: FloatArray, apart_mm: FloatArray) -> FloatArray:
    """Return the distance along the belt at which circles that are `apart_mm` across it touch, or 0 if they cannot."""
    return np.asarray(np.sqrt(np.maximum(radius_sums_mm**2 - apart_mm**2, 0)))


def compute_min_spacing_mm(
    radii_mm: FloatArray, other_radii_mm: FloatArray, config: BeltMachine, speed_mm_s: float
) -> FloatArray:
    """Return the minimum distance between centres in one lane that every gate can serve.

    The items touch, one's jet just misses the other, or a flap has the gap for one stroke between them.
    """
    spacings_mm = radii_mm + other_radii_mm
    for ejector in [gate.resolve_timing(config.ejector) for gate in config.gates] or [config.ejector]:
        max_delay_ms = max(ejector.opening_ms, ejector.closing_ms)
        if isinstance(ejector, FlapTiming):
            stroke_mm = speed_mm_s * FLAP_GAP_RATIO * max_delay_ms / 1000
            required_mm = radii_mm + other_radii_mm + ejector.footprint_mm + 2 * ejector.clearance_mm + stroke_mm
        else:
            open_s = (ejector.pulse_ms / 2 + DELAY_JITTER_RATIO * max_delay_ms) / 1000
            required_mm = np.maximum(radii_mm, other_radii_mm) + (ejector.footprint_mm / 2 + speed_mm_s * open_s)
        spacings_mm = np.maximum(spacings_mm, required_mm)
    return np.asarray(spacings_mm)


def compute_outlines_mm(caps: BodyArray, shapes: Sequence[ItemShape]) -> NDArray[np.complex128]:
    """Return the vertices of each item's outline relative to its centre, as along + 1j * across."""
    if not shapes:
        angles = np.linspace(0, 2 * np.pi, VERTEX_COUNT, endpoint=False)
        ellipses_mm = caps["major_mm"][:, None] * np.cos(angles) + 1j * caps["minor_mm"][:, None] * np.sin(angles)
        return np.asarray(
            ellipses_mm / (1 + caps["lobes"][:, None] * np.cos(3 * angles)) * np.exp(1j * caps["angle"])[:, None]
        )
    outlines = np.array([shape.outline @ [1, 1j] for shape in shapes])
    return np.asarray(outlines[caps["shape"] - 1] * (caps["major_mm"] * np.exp(1j * caps["angle"]))[:, None])


def assign_shapes(caps: BodyArray, shapes: Sequence[ItemShape], rng: Generator, *, has_stem: bool) -> None:
    """Give each of `caps` one of `shapes`, at its own length. An item without a stem rests on the belt."""
    indices = rng.permutation(max(len(caps), len(shapes)))[: len(caps)] % len(shapes)
    minor_mm = caps["major_mm"] * np.take([shape.breadth / 2 for shape in shapes], indices)
    caps["shape"] = indices + 1
    caps["overhang"] = np.take([np.hypot(*shape.outline.T).max() - 1 for shape in shapes], indices)
    caps["half_thickness_mm"] *= minor_mm / caps["minor_mm"]
    caps["minor_mm"] = minor_mm
    if not has_stem:
        caps["height_mm"] = caps["half_thickness_mm"]


def generate_caps(items: ItemsConfig, count: int, rng: Generator, cutout_sizes: Sequence[float] = ()) -> BodyArray:
    caps = np.zeros(count, BODY_DTYPE)
    caps["major_mm"] = rng.uniform(items.smallest_mm, items.largest_mm, count) / 2
    if cutout_sizes:
        caps["cutout"] = rng.permutation(count) % len(cutout_sizes) + 1
        caps["major_mm"] = np.take(cutout_sizes, caps["cutout"] - 1) / max(cutout_sizes) * items.largest_mm / 2
    caps["minor_mm"] = caps["major_mm"] * (1 - rng.uniform(0, MAX_OVALITY, count))
    caps["half_thickness_mm"] = caps["minor_mm"] * (items.thickness_ratio * rng.uniform(0.85, 1.15, count) + 0.01)
    height_mm = 2 * items.height_ratio * caps["major_mm"] + rng.normal(0, HEIGHT_STD_MM, count)
    caps["height_mm"] = np.maximum(height_mm, caps["half_thickness_mm"])
    caps["reflectance"] = rng.uniform(0.55, 0.85, count)
    caps["lobes"] = rng.uniform(0, 0.012, count)
    caps["angle"], caps["phase"] = rng.uniform(0, 2 * np.pi, (2, count))
    return caps


def place_on_belt(
    caps: BodyArray, config: BeltMachine, shapes: Sequence[ItemShape], start_mm: float, length_mm: float, rng: Generator
) -> BodyArray:
    if config.simulation.layout == "scattered":
        _place_at_random(caps, config, length_mm, rng)
    else:
        _place_in_lanes(caps, config, shapes, length_mm, rng)
        if "straddling" in config.simulation.scene_parts and config.belt.lanes > 1:
            caps = np.sort(caps, order="crossing_mm")
            _move_onto_lane_boundaries(caps, config, rng)
    caps["crossing_mm"] += start_mm
    return np.sort(caps, order="crossing_mm")


def _place_in_lanes(
    caps: BodyArray, config: BeltMachine, shapes: Sequence[ItemShape], length_mm: float, rng: Generator
) -> None:
    belt = config.belt
    for lane in range(min(belt.lanes, len(caps))):
        in_lane = caps[lane :: belt.lanes]
        radii_mm = get_radii_mm(in_lane)
        min_spacing_mm = compute_min_spacing_mm(radii_mm[:-1], radii_mm[1:], config, belt.speed_mm_s)
        extra_spacing_mm = rng.dirichlet(np.ones(len(in_lane) + 1))[:-1] * max(length_mm - min_spacing_mm.sum(), 0)
        in_lane["crossing_mm"] = np.cumsum(extra_spacing_mm + np.append(0, min_spacing_mm))
        half_widths_mm = _align_with_lane(in_lane, shapes, belt.lane_width_mm) if shapes else radii_mm
        max_offset_mm = np.maximum(belt.lane_width_mm / 2 - half_widths_mm, 0)
        in_lane["across_mm"] = get_lane_centres_mm(lane, belt) + max_offset_mm * rng.uniform(-1, 1, len(in_lane))


def _align_with_lane(caps: BodyArray, shapes: Sequence[ItemShape], lane_width_mm: float) -> FloatArray:
    """Turn each item that is too wide for its lane towards the travel, as guides do. Return the half widths."""
    half_widths_mm = np.empty(len(caps))
    for start in range(0, len(caps), 10_000):  # limits the memory of the outlines
        chunk = caps[start : start + 10_000]
        for factor in (0.75, 0.7, 0.6, 0.5, 0, 1):
            half_widths_mm[start : start + len(chunk)] = np.abs(compute_outlines_mm(chunk, shapes).imag).max(axis=1)
            is_too_wide = half_widths_mm[start : start + len(chunk)] > lane_width_mm / 2
            aligned = np.rint(chunk["angle"] / np.pi) * np.pi
            chunk["angle"] = np.where(is_too_wide, aligned + factor * (chunk["angle"] - aligned), chunk["angle"])
    return half_widths_mm


def _move_onto_lane_boundaries(caps: BodyArray, config: BeltMachine, rng: Generator) -> None:
    """Move some items so that they cover two lanes, and move the items behind them back to make room."""
    belt = config.belt
    along, across, radii = caps["crossing_mm"], caps["across_mm"], get_radii_mm(caps)
    boundaries = np.clip(np.rint((across - belt.offset_mm) / belt.lane_width_mm + belt.lanes / 2), 1, belt.lanes - 1)
    on_boundary_mm = get_lane_centres_mm(boundaries - 0.5, belt) + caps["minor_mm"] * rng.uniform(-0.7, 0.7, len(caps))
    across[:] = np.where(rng.random(len(caps)) < STRADDLING_FRACTION, on_boundary_mm, across)
    lanes = get_lane_indices(across, belt)
    for index in range(1, len(caps)):
        others = slice(max(index - NEIGHBOURS_PER_LANE * belt.lanes, 0), index)
        spacings_mm = np.where(
            lanes[others] == lanes[index],
            compute_min_spacing_mm(radii[others], radii[index], config, belt.speed_mm_s),
            compute_contact_distances_mm(radii[others] + radii[index], across[others] - across[index]),
        )
        along[index] = np.max(along[others] + spacings_mm, where=spacings_mm > 0, initial=along[index])


def _place_at_random(caps: BodyArray, config: BeltMachine, length_mm: float, rng: Generator) -> None:
    """Place items at random. One that would overlap another is moved back until they only touch."""
    belt = config.belt
    along, across, radii = caps["crossing_mm"], caps["across_mm"], get_radii_mm(caps)
    max_offset_mm = np.maximum(belt.lanes * belt.lane_width_mm / 2 - radii, 0)
    across[:] = belt.offset_mm + max_offset_mm * rng.uniform(-1, 1, len(caps))
    along[:] = np.sort(rng.uniform(0, length_mm, len(caps)))
    for index in range(1, len(caps)):
        neighbours = slice(max(index - 100, 0), index)
        clearance_mm = compute_contact_distances_mm(
            radii[neighbours] + radii[index], across[neighbours] - across[index]
        )
        while (overlaps := np.abs(along[neighbours] - along[index]) < clearance_mm - 1e-6).any():
            along[index] = (along[neighbours] + clearance_mm)[overlaps].max()


def generate_stems(caps: BodyArray, rng: Generator) -> BodyArray:
    """Generate the stems that are visible beside their caps."""
    stems = caps[(rng.random(len(caps)) < STEM_FRACTION) & (caps["shape"] == 0)]
    stems["spin_rad_per_mm"] = 0
    stems["angle"] = rng.uniform(0, 2 * np.pi, len(stems))
    stems["crossing_mm"] -= 0.85 * stems["major_mm"] * np.cos(stems["angle"])
    stems["across_mm"] += 0.85 * stems["major_mm"] * np.sin(stems["angle"])
    stems["minor_mm"] = stems["major_mm"] * rng.uniform(0.28, 0.42, len(stems))
    stems["major_mm"] *= rng.uniform(0.45, 0.65, len(stems))
    stems["height_mm"] *= 0.7
    stems["kind"] = KIND_STEM
    return np.asarray(stems)


def generate_debris(caps: BodyArray, config: BeltMachine, rng: Generator) -> BodyArray:
    """Generate loose stems and water stains."""
    count = len(caps) // ITEMS_PER_DEBRIS
    belt = config.belt
    debris = np.zeros(count, BODY_DTYPE)
    debris["kind"] = rng.choice([KIND_STEM, KIND_STAIN], count)
    is_stain = debris["kind"] == KIND_STAIN
    debris["crossing_mm"] = rng.uniform(caps["crossing_mm"][0], caps["crossing_mm"][-1], count)
    debris["across_mm"] = belt.offset_mm + belt.lanes * belt.lane_width_mm * rng.uniform(-0.45, 0.45, count)
    debris["minor_mm"] = np.where(is_stain, rng.uniform(8, 22, count), rng.uniform(4, 8, count))
    debris["major_mm"] = debris["minor_mm"] * np.where(
        is_stain, rng.uniform(1, 1.6, count), rng.uniform(1.6, 2.8, count)
    )
    debris["height_mm"] = np.where(is_stain, 0, debris["minor_mm"])
    debris["reflectance"] = np.where(is_stain, config.simulation.belt_reflectance * rng.uniform(0.4, 1.8, count), 0.65)
    debris["lobes"] = np.where(is_stain, rng.uniform(0.04, 0.15, count), 0)
    debris["angle"], debris["phase"] = rng.uniform(0, 2 * np.pi, (2, count))
    return debris


def convert_stems_to_soil(debris: BodyArray, caps: BodyArray) -> BodyArray:
    """Return `debris` for produce without stems. A lump of soil may touch an item, and cannot lie inside one."""
    is_soil = debris["kind"] == KIND_STEM
    debris["major_mm"][is_soil] /= 1.6
    debris["reflectance"][is_soil] = SOIL_REFLECTANCE
    is_kept = np.ones(len(debris), bool)
    crossings_mm, margin_mm = np.array(caps["crossing_mm"]), 2 * caps["major_mm"].max()
    for index in np.flatnonzero(is_soil):
        lump = debris[index]
        nearby = caps[slice(*np.searchsorted(crossings_mm, lump["crossing_mm"] + np.array([-1, 1]) * margin_mm))]
        offsets_mm = nearby["crossing_mm"] - lump["crossing_mm"] + 1j * (lump["across_mm"] - nearby["across_mm"])
        is_kept[index] = (compute_elliptical_distances(nearby, offsets_mm, lump["minor_mm"]) >= 1).all()
    return np.asarray(debris[is_kept])


def compute_elliptical_distances(bodies: BodyArray, offsets_mm: NDArray[Any], margin_mm: float = 0) -> FloatArray:
    """Return each offset (along + 1j * across) from a body's centre in its radii, with `margin_mm` added to them."""
    rotated_mm = offsets_mm * np.exp(-1j * bodies["angle"])
    return np.asarray(
        np.hypot(rotated_mm.real / (bodies["major_mm"] + margin_mm), rotated_mm.imag / (bodies["minor_mm"] + margin_mm))
    )
