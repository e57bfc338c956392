import cv2
import numpy as np
import pytest

from edge.core.frame import Frame
from edge.measurement.motion_blur import Exposure, ExposureEstimator, estimate_exposure
from support.shapes import create_detections, create_outline, measure_calipers, measure_image, render_items

SIZE_PX = (300, 150)
WHITE = (220, 225, 230)
EXPOSURE_S = 0.02


def render_smeared_items(smear_px, name="ellipse", length_px=56, aspect_ratio=1, gamma=2.2):
    """Return the outlines, the image, and outlines that include most of the smear, as a detector's do."""
    outlines_px = [create_outline(name, length_px, aspect_ratio, 0.4, (x_px, 75)) for x_px in (80, 220)]
    image = render_items(outlines_px, SIZE_PX, WHITE, smear_px=smear_px, gamma=gamma)
    swept_px = [np.vstack([points - 0.4 * smear_px, points + 0.4 * smear_px]) for points in outlines_px]
    return outlines_px, image, [cv2.convexHull(np.float32(points))[:, 0].astype(float) for points in swept_px]


@pytest.mark.parametrize("smear_px", [(0, 0), (8, 0), (0, -12), (14, 8), (-24, 0), (17, -17), (36, 0)])
@pytest.mark.parametrize(
    ("name", "length_px", "aspect_ratio", "gamma", "kind"),
    [("ellipse", 56, 1, 1, "box"), ("ellipse", 64, 1.1, 2.2, "oriented"), ("capsule", 90, 1.8, 2.2, "mask")],
)
def test_a_smeared_item_has_its_true_size(smear_px, name, length_px, aspect_ratio, gamma, kind):
    smear_px = np.array(smear_px, float)
    outlines_px, image, swept_px = render_smeared_items(smear_px, name, length_px, aspect_ratio, gamma)
    velocity_px_s = smear_px / EXPOSURE_S if smear_px.any() else np.array([300.0, 0])
    for observation in measure_image(image, create_detections(swept_px, kind), velocity_px_s=velocity_px_s):
        features = observation.extra_features
        expected_px = measure_calipers(outlines_px[0])
        assert (features["length_px"], features["breadth_px"]) == pytest.approx(expected_px, rel=0.02)


def test_a_stationary_item_beside_smeared_ones_is_not_deconvolved():
    _, image, swept_px = render_smeared_items(np.array([20.0, 0]))
    resting_px = create_outline("ellipse", 40, 1, 0, (150, 125))
    image = np.maximum(image, render_items([resting_px], SIZE_PX, WHITE, background=(0, 0, 0)))
    velocities_px_s = np.array([[1000.0, 0], [1000, 0], [0, 0]])
    observations = measure_image(image, create_detections([*swept_px, resting_px]), velocity_px_s=velocities_px_s)
    assert [observation.diameter_px for observation in observations] == pytest.approx([56, 56, 40], rel=0.02)


@pytest.mark.parametrize("sigma_px", [0.3, 1.5, 3])
def test_defocus_is_not_motion_blur(sigma_px):
    _, image, outlines_px = render_smeared_items(np.zeros(2), gamma=1)
    luma = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (0, 0), sigma_px)
    assert estimate_exposure(luma, create_detections(outlines_px).boxes_px, np.array([[300.0, 0]] * 2)) is None


@pytest.mark.parametrize(("smear_px", "expected_s"), [(0, 0.002), (16, 0.016)])
def test_the_image_overrides_a_configured_exposure_that_the_camera_ignores(smear_px, expected_s):
    _, image, swept_px = render_smeared_items(np.array([smear_px, 0.0]))
    estimator = ExposureEstimator(Exposure(0.002))
    arguments = (Frame.from_image(image), create_detections(swept_px).boxes_px, np.array([[1000.0, 0]] * 2))
    durations_s = [estimator.get_exposure(*arguments).duration_s for _ in range(4)]
    assert durations_s == pytest.approx([0.002, *[expected_s] * 3], rel=0.08)
