"""Belt footage with known truth, drawn in a style that neither the training renderer nor the simulator uses."""

from dataclasses import dataclass

import cv2
import numpy as np

FPS = 30


def draw_cap(image, x_px, y_px, major_px, ovality=1.0, angle=0.0, gray_level=225):
    """Draw a shaded ellipse with a sub-pixel exact edge. Pixel centres are at half-integer coordinates."""
    radius_px = major_px / 2 + 2
    left, top = max(int(x_px - radius_px), 0), max(int(y_px - radius_px), 0)
    right, bottom = min(int(x_px + radius_px) + 1, image.shape[1]), min(int(y_px + radius_px) + 1, image.shape[0])
    if right <= left or bottom <= top:
        return
    y, x = np.mgrid[top:bottom, left:right] + 0.5
    u = (x - x_px) * np.cos(angle) + (y - y_px) * np.sin(angle)
    v = ((y - y_px) * np.cos(angle) - (x - x_px) * np.sin(angle)) / ovality
    radius = np.hypot(u, v) / (major_px / 2)
    coverage = np.clip((1 - radius) * major_px / 2 + 0.5, 0, 1)
    patch = image[top:bottom, left:right]
    patch += (gray_level * (1 - 0.22 * np.minimum(radius, 1) ** 2) - patch) * coverage


def apply_blur_and_noise(image, rng, noise=1.5):
    blurred = cv2.GaussianBlur(image, (0, 0), 0.6) + rng.standard_normal(image.shape, np.float32) * noise
    return np.clip(blurred + 0.5, 0, 255).astype(np.uint8)


@dataclass
class SyntheticClip:
    """A belt that runs to the right, before the frames are rotated for `travel`."""

    speeds_px: np.ndarray  # per frame
    surface: str = "rough"
    travel: str = "right"
    belt_y_range: tuple = (0, 1)  # the fraction of the image's height that the belt fills
    belt_x_range: tuple = (0, 1)  # and of its width
    drift_px: float = 0
    roll_px: float = 0
    duplicate_interval: int = 0
    diameter_range_px: tuple = (30, 62)
    gap_px: float = 50
    first_item_px: float = -60
    flicker: float = 0
    width_px: int = 480
    height_px: int = 320
    seed: int = 0

    def write(self, path):
        """Write the clip, and return (time_s, across_px, diameter_px) for each cap that crosses the middle."""
        rng = np.random.default_rng(self.seed)
        width, height = self.width_px, self.height_px
        frame_count = len(self.speeds_px)
        belt_px = np.cumsum(self.speeds_px) - self.speeds_px[0]
        drift_px = self.drift_px * np.sin(np.linspace(0, 5, frame_count))
        top, bottom = (int(fraction * height) for fraction in self.belt_y_range)
        left, right = (int(fraction * width) for fraction in self.belt_x_range)
        caps = self._create_caps(rng, top + self.drift_px, bottom - self.drift_px, belt_px.max())
        rolls = self.roll_px * np.sin(np.arange(frame_count)[:, None, None] / 17 + rng.uniform(0, 7, (len(caps), 2)))
        positions_px = caps[:, :2] + np.stack([belt_px, drift_px], axis=1)[:, None] + rolls
        surface = self._create_surface(rng)
        background = cv2.resize(rng.uniform(20, 150, (height // 9, width // 9)), (width, height), interpolation=0)
        size = (width, height) if self.travel in ("right", "left") else (height, width)
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), FPS, size)
        for index in range(frame_count):
            if not (self.duplicate_interval and index % self.duplicate_interval == 1):
                shift = np.array([[1, 0, belt_px[index] % surface.shape[1]], [0, 1, drift_px[index]]])
                belt = cv2.warpAffine(surface, shift, (width, height), borderMode=cv2.BORDER_WRAP)
                for (x_px, y_px), cap in zip(positions_px[index], caps, strict=True):
                    draw_cap(belt, x_px, y_px, *cap[2:])
                image = background.astype(np.float32)
                image[top:bottom, left:right] = belt[top:bottom, left:right]
                gray = apply_blur_and_noise(image * (1 + self.flicker * rng.uniform(-1, 1)), rng)
                rotated = {"right": gray, "left": gray[:, ::-1], "down": gray.T, "up": gray.T[::-1]}[self.travel]
            writer.write(cv2.cvtColor(rotated, cv2.COLOR_GRAY2BGR))
        writer.release()
        truth = []
        for track, cap in zip(positions_px.transpose(1, 0, 2), caps, strict=True):
            if track[0, 0] < width / 2 <= track[:, 0].max():
                after = int(np.argmax(track[:, 0] >= width / 2))
                frame = np.interp(width / 2, track[after - 1 : after + 1, 0], [after - 1, after])
                truth.append((frame / FPS, track[after, 1], cap[2]))
        return np.array(sorted(truth))

    def _create_caps(self, rng, top, bottom, length_px):
        caps = []
        clearance_px = 2.9 * self.roll_px
        lane_px = self.diameter_range_px[1] + clearance_px + 4
        for y_px in np.arange(top + lane_px / 2, bottom - lane_px / 2 + 1, lane_px):
            x_px = self.first_item_px
            while x_px > -length_px:
                size_px = rng.uniform(*self.diameter_range_px)
                x_px -= size_px / 2 + clearance_px + rng.exponential(self.gap_px)
                caps.append((x_px, y_px + rng.uniform(-2, 2), size_px, rng.uniform(0.92, 1), rng.uniform(0, 3)))
                x_px -= size_px / 2
        return np.array(caps)

    def _create_surface(self, rng):
        y, x = np.mgrid[: self.height_px, :960]
        if self.surface == "plain":
            return np.full(x.shape, 60, np.float32)
        if self.surface == "slats":
            return np.where(x % 24 < 7, 25, 95).astype(np.float32)
        if self.surface == "holes":
            return np.where((x % 32 < 18) & (y % 40 < 18), 15, 110).astype(np.float32)
        return 60 + cv2.GaussianBlur(rng.normal(0, 60, x.shape).astype(np.float32), (0, 0), 2)
