"""The bundled recipes, on rendered produce."""

import cv2
import numpy as np

from edge import Grader
from support.produce_photos import render_ellipses

GREEN, YELLOW, PINK, RED = (60, 170, 110), (60, 170, 215), (110, 130, 235), (30, 40, 210)


def list_grades(grader, image):
    return [item.grade for item in sorted(grader.grade_image(image), key=lambda item: item.centre_px[0])]


def test_eggs_are_graded_by_weight_and_not_without_a_scale():
    breadths_mm = [(1000 * weight_g / 1.08 / (np.pi / 6 * 1.3)) ** (1 / 3) for weight_g in (51.5, 54.5, 71, 75)]
    eggs = [
        ((90 + 150 * index, 100), (2.6 * mm, 2 * mm), 40 * index, (150, 190, 230))
        for index, mm in enumerate(breadths_mm)
    ]
    image = render_ellipses(eggs, (640, 200))
    assert list_grades(Grader("egg-weights", px_per_mm=2), image) == ["S", "M", "L", "XL"]
    assert list_grades(Grader("egg-weights"), image) == [None] * 4


def test_potatoes_are_graded_by_breadth():
    potatoes = [
        ((80 + 150 * index, 80), (110, mm), 50 * index, (90, 150, 190)) for index, mm in enumerate((36, 49, 53))
    ]
    grades = list_grades(Grader("potato-sizes", px_per_mm=1), render_ellipses(potatoes, (480, 160)))
    assert grades == ["undersize", "No. 2", "No. 1"]


def test_tomatoes_are_graded_by_the_share_of_each_colour_and_not_in_gray():
    patches = [(GREEN, 0.5), (YELLOW, 0.05), (YELLOW, 0.2), (PINK, 0.4), (RED, 0.65), (RED, 1)]
    ellipses = []
    for index, (bgr, share) in enumerate(patches):
        centre_px = (70 + 120 * index, 80)
        ellipses += [(centre_px, (90, 90), 0, GREEN), (centre_px, (90 * share**0.5,) * 2, 0, bgr)]
    image = render_ellipses(ellipses, (740, 160), background=(25, 20, 20))
    grader = Grader("tomato-colours")
    assert list_grades(grader, image) == ["green", "breakers", "turning", "pink", "light red", "red"]
    assert set(list_grades(grader, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))) == {None}
