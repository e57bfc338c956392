"""Factories of observations and sort jobs, for testing one stage without the others."""

import numpy as np

from edge.control.sort_job import SortJob
from edge.core.item import Item
from edge.core.observation import Footprint, Observation


def create_observation(belt_mm, along_mm, across_mm, diameter_mm, score=0.9, class_id=0):
    centre = np.array([along_mm, across_mm])
    shape = np.eye(2) * (diameter_mm / 2) ** 2
    return Observation(
        time_s=belt_mm / 100,
        belt_mm=belt_mm,
        along_mm=along_mm,
        across_mm=across_mm,
        diameter_mm=diameter_mm,
        centre_px=(along_mm, across_mm),
        diameter_px=diameter_mm,
        box_px=np.zeros(4),
        shape_px=shape,
        plane_centre_mm=centre,
        plane_shape_mm2=shape,
        depth_ratio=1.0,
        size_from="outline",
        is_truncated=False,
        class_id=class_id,
        score=score,
    )


def create_sort_job(crossing_mm, grade, diameter_mm=30.0, across_mm=-97.0):
    observation = create_observation(crossing_mm, 0, across_mm, diameter_mm)
    item = Item(
        grade=grade,
        class_name="mushroom",
        score=0.9,
        features={"diameter_mm": diameter_mm, "diameter_px": diameter_mm},
        footprint=Footprint(diameter_mm, diameter_mm),
        time_s=observation.time_s,
        centre_px=observation.centre_px,
        crossing_mm=crossing_mm,
        across_mm=across_mm,
        size_from="outline",
        observations=(observation,),
        class_votes={"mushroom": [0.9]},
    )
    return SortJob(item, grade)
