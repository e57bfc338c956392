"""Colour features."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edge.config.colours import ColourRange, find_colour_problems
from edge.core.frame import Frame
from edge.measurement.colour import ColourExtractor
from support.produce_photos import render_ellipses

RED, GREEN = (40, 30, 200), (60, 170, 80)
COLOURS = (
    ColourRange(name="red", hue_deg={"from": 340, "to": 20}),
    ColourRange(name="dark", brightness_pct={"under": 70}),
)
# Flat colour under studio-range BT.601, by its published coefficients.
YUV_FROM_BGR = np.array([[24.966, 128.553, 65.481], [112, -74.203, -37.797], [-18.214, -93.786, 112]]) / 255


def create_contour(centre_px, axes_px, angle_deg=0):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    points = (axes_px[0] * np.cos(angles) + 1j * axes_px[1] * np.sin(angles)) / 2 * np.exp(1j * np.radians(angle_deg))
    return np.column_stack([points.real, points.imag]) + centre_px


def measure_contours(frame, *contours):
    extractor = ColourExtractor(COLOURS)
    names = [feature.name for feature in extractor.features]
    return extractor.extract_features(
        frame, contours, SimpleNamespace(contours_px=np.array(contours), feature_names=names)
    )


def encode_frame(bgr, pixel_format, *, limited_range=True):
    height_px, width_px = bgr.shape[:2]
    yuv = bgr @ YUV_FROM_BGR.T
    yuv = np.rint(
        np.add(yuv, (16, 128, 128)) if limited_range else yuv * (255 / 219, 255 / 224, 255 / 224) + (0, 128, 128)
    )
    luma, chroma = yuv[..., 0], yuv[:, ::2, 1:].reshape(height_px, width_px)
    buffer = {
        "BGR": np.pad(bgr, ((0, 0), (0, 7), (0, 0)))[:, :width_px],  # with a row stride
        "GREY": cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY),
        "MJPEG": cv2.imencode(".jpg", bgr)[1].ravel(),
        "YUYV": np.dstack([luma, chroma]).astype(np.uint8),
        "NV12": np.vstack([luma, chroma[::2]]).astype(np.uint8),
    }[pixel_format]
    return Frame(buffer, pixel_format, width_px, height_px, limited_range=limited_range and pixel_format != "GREY")


@pytest.mark.parametrize("limited_range", [True, False])
@pytest.mark.parametrize("pixel_format", ["BGR", "MJPEG", "YUYV", "NV12"])
def test_mean_lab_excludes_the_background_in_every_format(pixel_format, limited_range):
    shapes = [((60, 60), (24, 24), 0), ((200, 110), (170, 22), 45), ((10, 190), (70, 60), 0)]  # small, thin and cut
    image = render_ellipses([(*shape, RED) for shape in shapes], background=(230, 120, 20))
    contours = [create_contour(*shape) for shape in shapes]
    features = measure_contours(
        encode_frame(image, pixel_format, limited_range=limited_range), *contours, contours[0][::-1]
    )
    expected = cv2.cvtColor(np.float32([[RED]]) / 255, cv2.COLOR_BGR2Lab)[0, 0]
    for name, value in zip(("lab_l", "lab_a", "lab_b"), expected, strict=True):
        assert features[name] == pytest.approx([value] * 4, abs=0.2 if pixel_format == "BGR" else 1.5)
    assert features["red_pct"].min() > 99


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6, 0.9])
def test_share_of_a_colour_is_its_share_of_the_area(share):
    image = render_ellipses([((160, 120), (200, 160), 20, GREEN)])
    rows, columns = np.indices(image.shape[:2])
    is_red = (np.arctan2(rows - 120, columns - 160) / (2 * np.pi) % 1 < share) & (image[..., 1] > 160)
    expected_pct = 100 * is_red.sum() / (image[..., 1] > 160).sum()
    image[is_red] = RED
    features = measure_contours(Frame.from_image(image), create_contour((160, 120), (200, 160), 20))
    assert (features["red_pct"][0], features["dark_pct"][0]) == pytest.approx((expected_pct, 100 - expected_pct), abs=2)


@pytest.mark.parametrize("pixel_format", ["GREY", "BGR", "YUYV", "MJPEG"])
def test_monochrome_frame_has_lightness_but_no_colour(pixel_format):
    image = render_ellipses([((60, 60), (50, 50), 0, (119,) * 3)], background=(30,) * 3)
    features = measure_contours(encode_frame(image, pixel_format), create_contour((60, 60), (50, 50)))
    assert (features["lab_l"][0], features["dark_pct"][0]) == pytest.approx((50, 100), abs=0.6)
    assert np.isnan([features[name] for name in ("lab_a", "lab_b", "red_pct")]).all()


def test_contour_outside_the_image_has_no_colour():
    features = measure_contours(Frame.from_image(render_ellipses([])), create_contour((-90, 60), (50, 50)))
    assert np.isnan(list(features.values())).all()


def test_invalid_ranges_are_reported():
    colours = (ColourRange(name="light red", hue_deg={"to": 400}), ColourRange(name="a"), COLOURS[0], COLOURS[0])
    keys = [problem.key[1:] for problem in find_colour_problems(colours)]
    assert keys == [(0, "name"), (0, "hue_deg"), (1,), (3, "name")]
