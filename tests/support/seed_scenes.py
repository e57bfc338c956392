"""Renders photos of seeds of known size, on the grounds and under the lights that people use."""

from dataclasses import dataclass

import cv2
import numpy as np

PAPER, BLACK, BLUE, TABLE = (232, 235, 236), (22, 20, 21), (170, 85, 30), (60, 95, 135)
TAN, RED, DARK, WHITE, GRAY = (105, 160, 195), (40, 38, 110), (34, 30, 32), (215, 226, 230), (150, 150, 150)


@dataclass(frozen=True)
class Scene:
    size_px: tuple[int, int] = (640, 480)
    count: int = 12
    length_px: float = 50
    aspect_ratio: float = 1.6
    bend: float = 0.0  # the curvature of the long axis, in units of half the length
    colours: tuple = (TAN,)
    mottle: tuple | None = None  # the colour of patches
    ground: tuple = PAPER
    texture: float = 0.0  # the relative amplitude of a weave
    shadow: float = 0.0  # the share of the light that an umbra lacks, in gray levels
    penumbra: float = 0.08  # its standard deviation, as a share of an item's length
    vignette: float = 0.15
    props: tuple = ()  # any of: ruler, label, dish, rim, table-edge, sheet, broad-shadow, glare, dust, grid
    touching: bool = False  # in pairs and triples
    pitch_ratio: float = 1.3  # of the length
    gloss: bool = False
    gray: bool = False
    blur_px: float = 0.7


def create_outline(scene, generator):
    angles = np.linspace(0, 2 * np.pi, 96, endpoint=False)
    radius_px = scene.length_px / 2 * generator.uniform(0.8, 1.1)
    x = np.cos(angles)
    y = np.sin(angles) * (1 + generator.uniform(-0.12, 0.12) * x) / scene.aspect_ratio
    points = x + 1j * y
    if scene.bend:
        points = (1 / scene.bend + y) * 1j * np.exp(-1j * scene.bend * x)
    points = radius_px * (points - points.mean()) * np.exp(1j * generator.uniform(0, 2 * np.pi))
    return np.column_stack([points.real, points.imag])


def measure_feret_diameters(outline):
    """Return the maximum and minimum caliper widths."""
    angles = np.radians(np.arange(0, 180, 0.5))
    widths = np.ptp(outline @ np.array([np.cos(angles), np.sin(angles)]), axis=0)
    return widths.max(), widths.min()


def _overlaps(outline, others):
    return any(
        cv2.pointPolygonTest(other.astype(np.float32), point, False) > 0
        for other in others
        if np.abs(other.mean(axis=0) - outline.mean(axis=0)).max() < 1.5 * np.ptp(outline, axis=0).max()
        for point in outline[::2].tolist()
    )


def _arrange_outlines(scene, generator):
    """Return outlines on a jittered grid in the middle of the image, which leaves its margins to the props."""
    size_px = np.array(scene.size_px)
    is_round = {"dish", "rim"} & set(scene.props)
    field_px = np.full(2, 0.6 * size_px.min()) if is_round else size_px * (0.6 if scene.props else 0.94)
    pitch_px = scene.length_px * (3.4 if scene.touching else scene.pitch_ratio)
    shape = np.maximum(field_px // pitch_px, 1).astype(int)
    outlines = []
    for cell in generator.permutation(shape.prod()):
        position = np.array(divmod(cell, shape[1])) + 0.5
        centre_px = (size_px - field_px) / 2 + position * field_px / shape + generator.uniform(-1, 1, 2) * pitch_px / 20
        group = [create_outline(scene, generator) + centre_px]
        direction = generator.uniform(0, 2 * np.pi)
        for _ in range(generator.integers(1, 3) if scene.touching else 0):
            direction += generator.uniform(1.2, 3.5)
            step_px = np.array([np.cos(direction), np.sin(direction)])
            outline = create_outline(scene, generator) + centre_px + 1.15 * scene.length_px * step_px
            while not _overlaps(outline, group):
                outline -= 0.5 * step_px
            group.append(outline)
        outlines += group
        if len(outlines) >= scene.count:
            break
    return outlines[: scene.count]


def _draw_ground(scene, generator):
    width, height = scene.size_px
    image = np.full((height, width, 3), TABLE if {"dish", "sheet"} & set(scene.props) else scene.ground, np.uint8)

    def locate(x, y):
        return round(x * width), round(y * height)

    line_px = max(width // 700, 1)
    if "sheet" in scene.props:
        corners = [locate(0.14, 0.12), locate(0.87, 0.15), locate(0.85, 0.88), locate(0.12, 0.85)]
        cv2.fillPoly(image, [np.array(corners)], scene.ground, cv2.LINE_AA)
    if {"dish", "rim"} & set(scene.props):
        cv2.circle(image, locate(0.5, 0.5), round(0.46 * height), scene.ground, -1, cv2.LINE_AA)
        cv2.circle(image, locate(0.5, 0.5), round(0.46 * height), (160, 160, 160), 4 * line_px, cv2.LINE_AA)
    if "table-edge" in scene.props:
        cv2.fillPoly(image, [np.array([locate(0.88, 0), locate(1, 0), locate(1, 1), locate(0.85, 1)])], TABLE)
    if "ruler" in scene.props:
        cv2.rectangle(image, locate(0.1, 0.87), locate(0.75, 0.96), PAPER, -1)
        for index, x in enumerate(np.linspace(0.11, 0.74, 101)):
            cv2.line(image, locate(x, 0.87), locate(x, 0.89 if index % 5 else 0.905), DARK, line_px)
            if index % 10 == 0:
                cv2.putText(image, str(index // 10), locate(x - 0.008, 0.945), 0, width / 1500, DARK, line_px)
    if "label" in scene.props:
        cv2.rectangle(image, locate(0.03, 0.03), locate(0.3, 0.15), (240, 244, 245), -1)
        cv2.putText(image, "Plot 80 B-46", locate(0.04, 0.11), 0, width / 900, DARK, 2 * line_px, cv2.LINE_AA)
    if "grid" in scene.props:
        for offset in range(line_px):
            image[offset :: width // 30] = image[:, offset :: width // 30] = (215, 170, 150)
    if "dust" in scene.props:
        for x, y in generator.random((40, 2)):
            cv2.circle(image, locate(x, y), round(scene.length_px * generator.uniform(0.01, 0.04)), GRAY, -1)
    return image.astype(np.float32)


def _create_noise(shape, grain_px, generator):
    cells = generator.standard_normal((int(shape[0] / grain_px) + 2, int(shape[1] / grain_px) + 2), np.float32)
    return cv2.resize(cells, shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _compute_coverage(outline, window):
    """Return the share of each pixel of `window` that `outline` covers."""
    rows, columns = window
    fine = np.zeros((4 * (rows.stop - rows.start), 4 * (columns.stop - columns.start)), np.uint8)
    points = ((outline - (columns.start, rows.start)) * 4 - 0.5).astype(np.float64)
    tangents = np.roll(points, -1, axis=0) - np.roll(points, 1, axis=0)
    points -= 0.45 * tangents[:, ::-1] * (1, -1) / np.hypot(*tangents.T)[:, None]  # fillPoly includes the boundary
    cv2.fillPoly(fine, [np.rint(points * 16).astype(np.int32)], 255, shift=4)
    return cv2.resize(fine, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def render_scene(scene, seed=0):
    """Return the JPEG-compressed image, and the true outline of each item."""
    generator = np.random.default_rng(seed)
    outlines = _arrange_outlines(scene, generator)
    image = _draw_ground(scene, generator)
    height, width = image.shape[:2]
    if scene.texture:
        weave = np.sin(np.arange(width, dtype=np.float32) * 1.1) * np.sin(np.arange(height, dtype=np.float32))[:, None]
        image *= 1 + scene.texture * (weave + 0.6 * _create_noise(image.shape, 3, generator))[..., None]
    x, y = np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    if "glare" in scene.props:
        image += 60 * np.exp(-((x - 0.2) ** 2 + (y + 0.3) ** 2) * 12)[..., None]
    layers = []
    for outline in outlines:
        left, top = np.maximum(outline.min(axis=0) - 0.6 * scene.length_px, 0).astype(int)
        right, bottom = np.minimum(outline.max(axis=0) + 0.6 * scene.length_px, scene.size_px).astype(int)
        window = np.s_[top:bottom, left:right]
        layers.append((window, _compute_coverage(outline, window)))
        if scene.shadow:
            umbra = _compute_coverage(outline + scene.length_px * np.array([0.12, 0.1]), window)
            shade = cv2.GaussianBlur(umbra, (0, 0), scene.penumbra * scene.length_px)
            image[window] *= 1 - scene.shadow * shade[..., None] * np.float32([0.94, 1, 1.03])  # skylight is blue
    for index, (window, coverage) in enumerate(layers):
        surface = np.full((*coverage.shape, 3), scene.colours[index % len(scene.colours)], np.float32)
        if scene.mottle:
            patches = np.clip(4 * _create_noise(coverage.shape, scene.length_px / 7, generator) - 1, 0, 1)
            surface += patches[..., None] * (scene.mottle - surface)
        dome = cv2.GaussianBlur(coverage, (0, 0), scene.length_px / 12)
        surface *= (0.6 + 0.4 * dome + 0.012 * scene.length_px * np.gradient(dome, axis=1))[..., None]
        if scene.gloss:
            surface += 220 * ((dome > 0.85) & (np.gradient(dome, axis=0) > 0.6 / scene.length_px))[..., None]
        image[window] += coverage[..., None] * (surface - image[window])
    light = 1 - scene.vignette * ((x - 0.3) ** 2 + y * y) / 2.7
    if "broad-shadow" in scene.props:
        light *= 1 - 0.3 / (1 + np.exp((np.hypot(x + 0.5, 0.7 * (y - 0.6)) - 0.6) * 25))
    image = cv2.GaussianBlur(image * light[..., None], (0, 0), scene.blur_px)
    image += 2 * generator.standard_normal((height, width, 1), np.float32)
    encoded = cv2.imencode(".jpg", np.clip(image, 0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE if scene.gray else cv2.IMREAD_COLOR), outlines


def match_outlines(outlines, centres_px):
    """Return the (outline index, centre index) of each outline that contains exactly one of `centres_px`."""
    centres_px = np.reshape(centres_px, (-1, 2))
    matches = []
    for index, outline in enumerate(outlines):
        distances_px = np.hypot(*(centres_px - outline.mean(axis=0)).T)
        near = np.flatnonzero(distances_px < 0.4 * measure_feret_diameters(outline)[1])
        if len(near) == 1:
            matches.append((index, near[0]))
    return matches


SCENES = {
    "tan on paper": Scene(shadow=0.35),
    "hard shadows": Scene(shadow=0.45, penumbra=0.015),
    "kidney beans": Scene(colours=(RED,), bend=0.9, aspect_ratio=2, shadow=0.4),
    "black on paper": Scene(colours=(DARK,), shadow=0.45),
    "gray on paper": Scene(colours=(GRAY,), shadow=0.3),
    "cream on paper": Scene(colours=((180, 215, 228),), shadow=0.25),
    "mixed colours": Scene(colours=(TAN, RED, DARK, WHITE), ground=BLUE, shadow=0.4),
    "light and dark on gray": Scene(colours=(WHITE, DARK), ground=(120, 120, 120), shadow=0.3),
    "equal lightness": Scene(colours=((60, 150, 90),), ground=(110, 100, 115)),
    "mottled": Scene(colours=((170, 200, 220),), mottle=RED, shadow=0.3),
    "black and white mottle": Scene(colours=(WHITE,), mottle=DARK, ground=BLUE, shadow=0.3),
    "rice on black": Scene(count=150, length_px=24, aspect_ratio=3.5, colours=(WHITE,), ground=BLACK, texture=0.2),
    "red on black": Scene(colours=(RED,), ground=BLACK),
    "15 px": Scene(count=200, length_px=15, shadow=0.3),
    "cloth": Scene(ground=(190, 195, 200), texture=0.12, shadow=0.35),
    "dark on blue cloth": Scene(colours=(DARK, RED), ground=BLUE, texture=0.15, shadow=0.4),
    "strong vignette": Scene(count=40, vignette=0.6, shadow=0.3),
    "broad shadow": Scene(props=("broad-shadow",), shadow=0.3),
    "gray camera": Scene(gray=True, shadow=0.3),
    "gray camera, dark ground": Scene(gray=True, ground=(60, 60, 60), texture=0.1),
    "touching": Scene(count=14, touching=True, shadow=0.3),
    "touching, elongated": Scene(count=14, touching=True, aspect_ratio=3, ground=BLACK),
    "touching kidneys": Scene(count=14, touching=True, colours=(RED,), bend=0.8, aspect_ratio=2),
    "crowded": Scene(count=500, length_px=40, aspect_ratio=1.05, shadow=0.4),
    "defocused": Scene(length_px=90, blur_px=2.5, colours=((120, 135, 140),), shadow=0.2),
    "ruler and label": Scene(props=("ruler", "label", "dust"), shadow=0.3),
    "ruler and label on black": Scene(props=("ruler", "label"), ground=BLACK),
    "graph paper": Scene(props=("grid",), shadow=0.3),
    "glare on black": Scene(props=("glare",), ground=BLACK, count=20, texture=0.15),
    "broad shadow on cloth": Scene(props=("broad-shadow",), ground=(190, 195, 200), texture=0.12, count=20),
    "packed": Scene(count=500, length_px=40, aspect_ratio=1, pitch_ratio=0.98, shadow=0.4, colours=(RED,)),
    "touching, mixed colours": Scene(count=14, touching=True, colours=(RED, (180, 215, 228), DARK), shadow=0.3),
    "black with highlights": Scene(colours=(DARK,), gloss=True, bend=0.8, aspect_ratio=2, shadow=0.4),
    "table edge": Scene(props=("table-edge",), shadow=0.3),
    "sheet on a table": Scene(props=("sheet",), shadow=0.3),
    "dish on a table": Scene(props=("dish",), length_px=36, shadow=0.3),
    "dish rim": Scene(props=("rim",), length_px=36, shadow=0.3),
}
# Blob analysis fails on these, and the benchmark reports by how much.
UNSOLVED_SCENES = {
    "white on paper": Scene(colours=((236, 243, 246),), ground=(215, 216, 215), shadow=0.3),
}
