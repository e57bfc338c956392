from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edge

parametrize_modes = pytest.mark.parametrize("mode", edge.MODES)


def assert_within_one_level(planes, expected):
    assert planes.dtype == np.uint8
    assert planes.shape == expected.shape
    assert np.abs(planes.astype(int) - expected).max() <= 1


def create_noise_image(height, width, seed=0, levels=256, blur_sigma=0):
    image = np.random.default_rng(seed).integers(256 - levels, 256, (height, width, 3), np.uint8)
    return cv2.GaussianBlur(image, (0, 0), blur_sigma) if blur_sigma else image


@parametrize_modes
@given(
    st.integers(1, 70),
    st.integers(1, 140),
    st.integers(0, 999),
    st.sampled_from([2, 9, 256]),
    st.sampled_from([0, 0.8]),
)
def test_any_size_and_contrast_matches_the_reference(reference, mode, height, width, seed, levels, blur_sigma):
    image = create_noise_image(height, width, seed, levels, blur_sigma)
    assert_within_one_level(edge.reconstruct(image, mode), reference(image, mode))


@parametrize_modes
def test_real_photos_match_the_reference(reference, shared, mode):
    for path in (shared / "data/button-beds/sample_mushroom_6.jpg", min(shared.glob("data/oyster-bags/test/images/*"))):
        image = cv2.imread(str(path))
        assert_within_one_level(edge.reconstruct(image, mode), reference(image, mode))


@parametrize_modes
def test_low_contrast_and_periodic_images_match_the_reference(reference, mode):
    y, x = np.mgrid[:64, :700]
    single_pixel = np.full((64, 700), 254)
    single_pixel[30, 641] = 255
    for gray in (
        single_pixel,
        x // 3,
        250 + y // 20,
        (x + y) % 2 * 255,
        x % 2 * 255,
        (x // 5 + y // 5) % 2 + 200,
        (x + y) % 14 * 18,
    ):
        image = cv2.cvtColor(gray.astype(np.uint8), cv2.COLOR_GRAY2BGR)
        assert_within_one_level(edge.reconstruct(image, mode), reference(image, mode))


@parametrize_modes
def test_any_stride_gives_the_same_planes(mode):
    image = create_noise_image(60, 90, blur_sigma=1)
    read_only = image.copy()
    read_only.flags.writeable = False
    views = [image[5:40, 7:66], image[::2, ::3], image[::-1, ::-1, ::-1], np.asfortranarray(image), read_only]
    for view in [*views, np.broadcast_to(image[..., :1], image.shape), image.transpose(1, 0, 2)]:
        assert np.array_equal(edge.reconstruct(view, mode), edge.reconstruct(view.copy(order="C"), mode))


@parametrize_modes
def test_out_is_filled_and_returned_for_any_layout(mode):
    image = create_noise_image(40, 50)
    expected = edge.reconstruct(image, mode)
    shared_memory = image.copy()
    for out in (np.empty((3, 40, 50), np.uint8), np.empty((40, 50, 3), np.uint8).transpose(2, 0, 1)):
        assert edge.reconstruct(image, mode, out) is out
        assert np.array_equal(out, expected)
    assert np.array_equal(edge.reconstruct(shared_memory, mode, shared_memory.reshape(3, 40, 50)), expected)


@pytest.mark.parametrize("mode", edge.MODES[2:])
def test_uniform_image_has_zero_filter_planes(mode):
    planes = edge.reconstruct(np.full((33, 1301, 3), 201, np.uint8), mode)
    assert (planes[0] == 201).all()
    assert not planes[1].any()
    assert (planes[2] == (201 if mode == "ggradg" else 0)).all()


def test_known_values_without_the_reference():
    image = np.zeros((9, 8, 3), np.uint8)
    image[:, 4:] = (0, 0, 255)
    assert edge.reconstruct(image, "rgb")[:, 0, 7].tolist() == [255, 0, 0]
    gray, gradient, edges = edge.reconstruct(image, "ggcanny")[:, 4].tolist()
    assert gray == [0] * 4 + [76] * 4
    assert gradient == [0, 0, 0, 255, 255, 0, 0, 0]
    assert edges == [0, 0, 0, 255, 0, 0, 0, 0]


@parametrize_modes
def test_thread_count_does_not_change_the_result(mode):
    image = create_noise_image(1001, 1300, blur_sigma=1)
    previous_thread_count = cv2.getNumThreads()
    try:
        cv2.setNumThreads(1)
        expected = edge.reconstruct(image, mode)
        cv2.setNumThreads(4)
        with ThreadPoolExecutor(3) as executor:
            for planes in executor.map(edge.reconstruct, [image] * 3, [mode] * 3):
                assert np.array_equal(planes, expected)
    finally:
        cv2.setNumThreads(previous_thread_count)


@pytest.mark.parametrize(
    ("image", "mode", "out", "cause"),
    [
        (create_noise_image(4, 4), "sobel", None, "gggau"),
        (create_noise_image(4, 4).astype(float), "gggau", None, "uint8"),
        (np.zeros((4, 4, 4), np.uint8), "gggau", None, "3"),
        (np.zeros((0, 4, 3), np.uint8), "gggau", None, "empty"),
        (create_noise_image(4, 4), "gggau", np.empty((3, 4, 5), np.uint8), r"\(3, 4, 4\)"),
    ],
)
def test_invalid_arguments_are_named(image, mode, out, cause):
    with pytest.raises(ValueError, match=cause):
        edge.reconstruct(image, mode, out)
