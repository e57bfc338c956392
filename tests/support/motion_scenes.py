"""Seeded clips in which items do not simply ride one belt, and a detector that needs no model.

A scene gives each item's position in every frame, for travel to the right. The true count follows from those alone.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np

from edge.core.detections import Detections
from edge.core.frame import Frame

FPS = 30
ARM_BGR = (120, 150, 200)
COVER_BGR = (125, 120, 120)


@dataclass
class Scene:
    rng: np.random.Generator
    width_px: int
    height_px: int
    diameter_px: float
    speed_px: float
    travel: str
    is_textured: bool
    centres_px: np.ndarray = None  # (frame, item), as x + yj; NaN while the item is absent
    diameters_px: np.ndarray = None  # (frame, item)
    belt_px: np.ndarray = None  # per frame
    aspect: float = 1  # length across the belt over length along it
    effects: list = field(default_factory=list)  # functions of (image, frame index) that modify the image
    repeated_indices: range = range(0)
    missing_indices: range = range(0)
    incident: tuple = None  # the expected (kind, start_s, end_s)

    def list_crossing_times_s(self):
        x_px = self.centres_px.real - self.width_px / 2
        times_s = []
        for path_px in x_px.T:
            indices = np.flatnonzero(np.isfinite(path_px))
            if len(indices) and path_px[indices[0]] < 0 <= np.nanmax(path_px):
                after = int(np.argmax(path_px >= 0))
                times_s.append(np.interp(0, path_px[after - 1 : after + 1], [after - 1, after]) / FPS)
        return sorted(times_s)

    def render_frames(self):
        size = (self.width_px, self.height_px)
        rng = np.random.default_rng(self.rng.bit_generator.seed_seq)
        texture = cv2.GaussianBlur(rng.normal(0, 40, (self.height_px, 997)), (0, 0), 1.5) * self.is_textured
        surface = (texture[..., None] + rng.uniform(45, 75, 3)).clip(0, 255).astype(np.uint8)
        noise = rng.integers(0, 4, (2 * self.height_px, self.width_px, 3), np.uint8)
        for index, (centres_px, diameters_px) in enumerate(zip(self.centres_px, self.diameters_px, strict=True)):
            if index not in self.repeated_indices:
                shift = np.array([[1, 0, self.belt_px[index] % 997], [0, 1, 0]])
                image = cv2.warpAffine(surface, shift, size, borderMode=cv2.BORDER_WRAP)
                is_visible = np.abs(centres_px.real - self.width_px / 2) < self.width_px / 2 + diameters_px
                for centre_px, diameter_px in zip(centres_px[is_visible], diameters_px[is_visible], strict=True):
                    centre = (centre_px.real - 0.5, centre_px.imag - 0.5)
                    for scale, level in ((1, 195), (0.85, 208), (0.6, 220)):
                        axes = (scale * diameter_px, scale * diameter_px * self.aspect)
                        cv2.ellipse(image, (centre, axes, 0), (level - 10, level, level + 8), -1, cv2.LINE_AA)
                top = rng.integers(self.height_px)
                cv2.add(image, noise[top : top + self.height_px], image)
                for apply_effect in self.effects:
                    apply_effect(image, index)
                if self.travel in ("left", "up"):
                    image = cv2.flip(image, 1)
                if self.travel in ("down", "up"):
                    image = cv2.transpose(image)
            if index not in self.missing_indices:
                yield Frame.from_image(image, index / FPS, index)

    def place_items(self, count, lanes=(0.25, 0.5, 0.75), frame_count=None):
        """Set items that ride the belt in `lanes`, and return their first positions."""
        spacings_px = self.diameter_px * (1.12 + self.rng.exponential(0.8, (-(-count // len(lanes)), len(lanes))))
        starts_px = (1j * self.height_px * np.array(lanes) - np.cumsum(spacings_px, axis=0)).ravel()[:count]
        frame_count = frame_count or int((self.width_px + self.diameter_px - starts_px.real.min()) / self.speed_px)
        self.belt_px = self.speed_px * np.arange(frame_count)
        self.centres_px = starts_px + self.belt_px[:, None]
        diameters_px = self.diameter_px * self.rng.uniform(0.8, 1.05, count)
        self.diameters_px = np.tile(diameters_px, (frame_count, 1))
        return starts_px

    def add_items(self, centres_px):
        self.centres_px = np.column_stack([self.centres_px, centres_px])
        self.diameters_px = np.column_stack([self.diameters_px, np.full(centres_px.shape, self.diameter_px)])

    def select_outage(self, kind):
        """Return the frames of an outage that is shorter than an item's pass, and expect its incident."""
        start = len(self.belt_px) // 2
        indices = range(start, start + max(int(0.3 * self.width_px / self.speed_px), 6))
        self.incident = (kind, indices.start / FPS, indices.stop / FPS)
        return indices


def create_plain(scene):
    scene.place_items(12)


def create_stationary_items(scene):
    scene.place_items(10, (0.45, 0.78))
    for x_ratio in (scene.rng.uniform(0.25, 0.47), 0.5 + 1.5 * scene.diameter_px / scene.width_px):
        scene.add_items(np.full(len(scene.belt_px), complex(x_ratio * scene.width_px, 0.15 * scene.height_px)))


def create_queue(scene):
    """Items pile up against a stop while the belt runs on, and are then released."""
    starts_px = scene.place_items(7, (0.5,))
    offsets_px = 1.07 * scene.diameter_px * np.arange(7)
    stop_px = scene.rng.uniform(0.55, 0.85) * scene.width_px
    release_px = stop_px - starts_px[-1].real + 10 * scene.speed_px
    frame_count = int((release_px + scene.width_px + offsets_px[-1] - stop_px / 2) / scene.speed_px)
    scene.belt_px = scene.speed_px * np.arange(frame_count)
    limits_px = stop_px - offsets_px + np.maximum(scene.belt_px - release_px, 0)[:, None]
    scene.centres_px = np.minimum(starts_px.real + scene.belt_px[:, None], limits_px) + 1j * starts_px.imag
    scene.diameters_px = np.tile(scene.diameters_px[0], (frame_count, 1))


def create_removal(scene):
    """Items are taken off before and after the middle, and others are put down after it."""
    scene.place_items(15)
    x_ratios = scene.centres_px.real / scene.width_px
    scene.centres_px[x_ratios > scene.rng.choice([0.3, 0.42, 0.6, 2], 15)] = np.nan
    scene.centres_px[:, [4, 8]] = np.where(x_ratios[:, [4, 8]] < 0.62, np.nan, scene.centres_px[:, [4, 8]])


def create_arm(scene):
    scene.place_items(15)
    frame_count = len(scene.belt_px)
    start_ratio, end_ratio = scene.rng.permutation([scene.rng.uniform(0.15, 0.5), scene.rng.uniform(0.5, 0.85)])

    def draw_arm(image, index):
        phase = (index / frame_count - 0.25) / 0.5
        if 0 < phase < 1:
            x_px = int(scene.width_px * (start_ratio + phase * (end_ratio - start_ratio)))
            tip_px = int(scene.height_px * (1.2 - min(3 * np.sin(np.pi * phase), 1.1)))
            cv2.line(image, (x_px, tip_px), (x_px + 30, 2 * scene.height_px), ARM_BGR, int(1.4 * scene.diameter_px))

    scene.effects.append(draw_arm)


def create_cover(scene):
    """A part of the machine hides the middle, or both ends."""
    scene.place_items(12)
    spans = [[(0.4, 0.62)], [(0, 0.27), (0.73, 1)], [(0.45, 1)]][scene.rng.integers(3)]

    def draw_covers(image, _):
        for start, end in spans:
            image[:, int(start * scene.width_px) : int(end * scene.width_px)] = COVER_BGR

    scene.effects.append(draw_covers)


def create_lane_speeds(scene):
    starts_px = scene.place_items(12)
    ratios = np.tile(scene.rng.permutation([1, 1.7, 3]), 4)
    scene.centres_px = starts_px + (ratios - 1) * starts_px.real + ratios * scene.belt_px[:, None]


def create_acceleration(scene):
    scene.place_items(12)
    x_px = scene.centres_px.real
    scene.centres_px += 1.5 * x_px.clip(0) ** 2 / scene.width_px


def create_oblique_view(scene):
    scene.place_items(12)
    scales = 0.7 / (1 - 0.45 * (scene.centres_px.real / scene.width_px).clip(-0.5, 1.3))
    middle_px = 0.5j * scene.height_px
    scene.centres_px = (scene.centres_px - middle_px) * scales + middle_px
    scene.diameters_px *= scales


def create_curve(scene):
    scene.place_items(10, (0.38, 0.62))
    phase = scene.rng.uniform(0, 7)
    scene.centres_px += 0.22j * scene.height_px * np.sin(5 * scene.centres_px.real / scene.width_px + phase)


def create_return_belt(scene):
    scene.place_items(14, (0.2, 0.45))
    starts_px = scene.width_px + scene.diameter_px * np.cumsum(scene.rng.uniform(1.2, 3, 5)) + 0.8j * scene.height_px
    scene.add_items(starts_px - scene.rng.uniform(0.6, 1.4) * scene.belt_px[:, None])


def create_stop_and_go(scene):
    """The belt stops abruptly, twice, with items in view."""
    starts_px = scene.place_items(12)
    frame_count = len(scene.belt_px)
    repeats = np.ones(frame_count, int)
    repeats[[2 * frame_count // 5, 3 * frame_count // 5]] = 12
    scene.belt_px = np.repeat(scene.belt_px, repeats)
    scene.centres_px = starts_px + scene.belt_px[:, None]
    scene.diameters_px = np.repeat(scene.diameters_px, repeats, axis=0)


def create_long_items(scene):
    scene.diameter_px /= 2
    scene.aspect = 5
    scene.place_items(12, (0.5,))


def create_flicker(scene):
    scene.place_items(12)
    rows = np.arange(scene.height_px)[:, None, None] / scene.height_px
    band_count, phase_step = scene.rng.choice([0, 2, 4]), scene.rng.uniform(0.6, 2.5)

    def apply_flicker(image, index):
        image[:] = image * (0.75 + 0.25 * np.sin(2 * np.pi * band_count * rows + phase_step * index)).astype(np.float32)

    scene.effects.append(apply_flicker)


def create_blank_frames(scene):
    scene.place_items(15)
    indices = scene.select_outage("blank")
    colour = [(0, 135, 0), (128, 128, 128), (255, 0, 0)][scene.rng.integers(3)]
    scene.effects.append(lambda image, index: index in indices and np.copyto(image, np.uint8(colour)))


def create_dark_frames(scene):
    scene.place_items(15)
    indices = scene.select_outage("dark")
    scene.effects.append(lambda image, index: index in indices and cv2.convertScaleAbs(image, image, 0.05))


def create_frozen_frames(scene):
    scene.place_items(15)
    scene.repeated_indices = scene.select_outage("frozen")


def create_missing_frames(scene):
    scene.place_items(15)
    scene.missing_indices = scene.select_outage("missing")


SCENE_FACTORIES = {
    name.removeprefix("create_"): factory for name, factory in list(globals().items()) if name.startswith("create_")
}


def generate_scene(kind, seed, width_px=320):
    """Return a scene of `kind` with a random item size, speed, direction and belt surface."""
    rng = np.random.default_rng([seed, *kind.encode()])
    diameter_px = width_px * rng.uniform(0.06, 0.115)
    speed_px = diameter_px * rng.uniform(0.1, 0.45)
    travel = ("right", "left", "down", "up")[rng.integers(4)]
    scene = Scene(rng, width_px, round(width_px * 0.6), diameter_px, speed_px, travel, bool(rng.integers(2)))
    SCENE_FACTORIES[kind](scene)
    return scene


class ThresholdDetector:
    """Detects the bright, unsaturated regions that are mostly whole. It misses each with `miss_probability`."""

    class_names = ("item",)
    min_score = None

    def __init__(self, miss_probability=0.0):
        self._miss_probability = miss_probability
        self._rng = np.random.default_rng(0)

    def detect_objects(self, frame, roi):
        blue = frame.get_bgr()[..., 0].astype(np.float32)
        belt_level = np.quantile(blue[::4, ::4], 0.2)
        is_occluder = np.isin(blue, (ARM_BGR[0], COVER_BGR[0]))
        mask = (blue > max(belt_level + 55, 1.8 * belt_level)) & ~is_occluder
        stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)[2][1:]
        stats = stats[(stats[:, 2:4].min(axis=1) > 5) & (self._rng.random(len(stats)) >= self._miss_probability)]
        boxes_px = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(float)
        return Detections(boxes_px, np.full(len(stats), 0.9), np.zeros(len(stats), int))
