"""Re-identification of items after a reset, on a belt without an encoder to measure coasting."""

from types import SimpleNamespace

import pytest

from edge.control.aborted_items import AbortedItemRegistry
from edge.core.item import Footprint


def match_items(registry, measurements, coasted_mm=0):
    items = (
        SimpleNamespace(
            crossing_mm=along_mm - coasted_mm, across_mm=across_mm, footprint=Footprint(diameter_mm, diameter_mm)
        )
        for along_mm, across_mm, diameter_mm in measurements
    )
    return [registry.match_aborted_item(item, 0) for item in items]


@pytest.mark.parametrize("coasted_mm", [0, 30, 80])
def test_similar_items_in_one_lane_each_match_even_if_their_measured_sizes_swap(coasted_mm):
    registry = AbortedItemRegistry(measures_coasting=False)
    assert not any(match_items(registry, [(560, 95, 30), (580, -30, 59.4), (670, -32, 58.5)]))
    registry.abort_all_items()
    after_reset = [(560, 95, 30), (580, -32, 58.4), (670, -32, 59.1), (740, -32, 59)]
    assert match_items(registry, after_reset, coasted_mm) == [True, True, True, False]
