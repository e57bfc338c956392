"""Calibration fixtures: a machine that differs from its config, rendered targets and a simulated operator."""

import re
from contextlib import nullcontext
from functools import cache
from itertools import chain

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg

from edge.config.camera import RoiConfig
from edge.config.load import changed, find_config
from edge.core.detections import Detections
from edge.core.frame import Frame
from edge.measurement.ellipse import sample_unit_circle
from edge.pipeline.factory import create_measurer
from edge.runtime.components import Hardware
from edge.sim import run as sim
from edge.sim import scene_items
from edge.sim.attended_camera import AttendedCamera
from edge.sim.pins import create_mock_pin_factory
from edge.sim.printed_target import PrintedTarget
from edge.sim.virtual import VirtualClock
from edge.sim.webcam import BeltRenderer
from edge.tools.commissioning.calibration import target

PRINT_SCALE = 0.96  # the printer fitted the page to its margins
SQUARE_MM, BOARD_THICKNESS_MM = 25 * PRINT_SCALE, 4.0
LENS_PATTERN = r"(?m)^  height_mm: 280.*\n  lens:.*\n(?:    .*\n)+"


def read_config_without_lens():
    text = find_config("sim-belt").read_text().replace("lane_width_mm: 65", "lane_width_mm: 60")
    text, match_count = re.subn(LENS_PATTERN, "", text)
    assert match_count == 1
    return text


def misalign_camera(machine, **camera):
    lens = {"focal_px": 440, "aspect": 1.004, "centre_px": (326.2, 235.1), "distortion": (-0.18, 0.03, 0.001, -0.0015)}
    camera = {"lens": lens, "tilt_deg": (4, -2), "turn_deg": 3, **camera}
    return changed(machine, camera=camera, belt={"lane_width_mm": 60})


def rasterise_target_page(paper, px_per_mm):
    figure = target.render_target_page(paper)
    figure.set_dpi(25.4 * px_per_mm)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., 0].copy()


@cache
def _get_page_image():
    return cv2.resize(rasterise_target_page("a4", 8), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def create_printed_target(along_mm, across_mm, height_mm=BOARD_THICKNESS_MM, rotation_deg=0, tilt_deg=(0, 0)):
    return PrintedTarget(_get_page_image(), 4 / PRINT_SCALE, (along_mm, across_mm, height_mm), rotation_deg, tilt_deg)


def generate_handheld_targets(seed=0, tilt_deg=28, spread=1.0):
    """Yield 14 randomly perturbed target poses that circle the field of view twice."""
    rng = np.random.default_rng(seed)
    for index, bearing in enumerate(np.arange(14) * 4 * np.pi / 14 + 0.6):
        outward = np.array([np.cos(bearing), np.sin(bearing)])
        tilt_bearing = bearing + 0.7 * (index % 3 - 1)
        position_mm = spread * outward / np.abs(outward).max() * [100, 70] + rng.normal(0, 8, 2)
        tilts_deg = tilt_deg * rng.uniform(0.7, 1.1) * np.array([np.cos(tilt_bearing), np.sin(tilt_bearing)])
        yield create_printed_target(*position_mm, rng.uniform(60, 80), rng.uniform(-20, 20), tuple(tilts_deg))


def create_belt_targets():
    return [create_printed_target(along_mm, 9, rotation_deg=7) for along_mm in (-70, 10, 80)]


def capture_target_images(truth, targets, seed=0):
    camera = AttendedCamera(sim.make_plant(truth, 1, seed), VirtualClock())
    photos = []
    for printed_target in targets:
        camera.hold_target(printed_target)
        photos.append(camera.capture_gray_image())
    return photos


def measure_diameter_errors_pct(config, truth, diameter_mm=40):
    """Return the diameter errors of a grid of caps, rendered with `truth` and measured once each with `config`."""
    size_px = (truth.camera.width_px, truth.camera.height_px)
    camera_model = truth.camera.camera_model
    positions_px = (
        np.stack(np.meshgrid(np.linspace(0.08, 0.92, 7), np.linspace(0.1, 0.9, 5)), 2).reshape(-1, 2) * size_px
    )
    radius_mm = diameter_mm / 2
    depth_ratio = 1 - radius_mm / camera_model.height_mm
    positions_mm = camera_model.project_to_belt_plane(positions_px) * depth_ratio
    caps = np.zeros(len(positions_px), scene_items.BODY_DTYPE)
    caps["crossing_mm"], caps["across_mm"], caps["reflectance"] = -positions_mm[:, 0], positions_mm[:, 1], 0.7
    caps["major_mm"] = caps["minor_mm"] = caps["height_mm"] = radius_mm
    caps["half_thickness_mm"] = radius_mm * truth.items.thickness_ratio
    without_rails = truth.belt.model_copy(update={"lane_width_mm": 1000})
    plant = sim.make_plant(truth.model_copy(update={"belt": without_rails}), 0.2)
    plant.bodies = np.sort(caps, order="crossing_mm")
    renderer = BeltRenderer(plant)
    frame = Frame(renderer.render_yuyv(0, 0, np.empty(renderer.shape, np.uint8)), "YUYV", *size_px, limited_range=True)
    rims_px = camera_model.project_to_image((positions_mm[:, None] + radius_mm * sample_unit_circle(16)) / depth_ratio)
    boxes_px = np.hstack([rims_px.min(axis=1), rims_px.max(axis=1)])
    full_frame_config = config.model_copy(update={"camera": config.camera.model_copy(update={"zone": RoiConfig()})})
    detections = Detections(boxes_px, np.ones(len(caps)), np.zeros(len(caps), int))
    observations = create_measurer(full_frame_config, *size_px).measure_detections(frame, detections)
    assert len(observations) == len(caps)
    return np.array([100 * (observation.diameter_mm / diameter_mm - 1) for observation in observations])


class CalibrationOperator:
    """A simulated operator who follows the prompts, answers from visible state only, and measures to 1 mm."""

    def __init__(self, truth, seed=0, confirms=True):
        self.plant = sim.make_plant(truth, 5, seed)
        self.clock = VirtualClock()
        self.camera = AttendedCamera(self.plant, self.clock)
        pins = create_mock_pin_factory(self.clock, self.plant.apply_pin_change, self.plant)
        self.hardware = Hardware(lambda: nullcontext(self.camera), pins, self.clock)
        self.messages = []
        self.used_item_count = 0
        self._confirms = confirms
        self._targets = chain(generate_handheld_targets(seed), generate_handheld_targets(seed + 100))
        self._rng = np.random.default_rng(seed)
        self._expects_idle = True

    def show_message(self, message):
        self.messages.append(message)
        belt = self.plant.config.belt
        if re.search(r"^Hold the target|^Took view \d+, at|move it on", message):
            self.camera.hold_target(next(self._targets))
        elif message.startswith("Put one item"):
            self.used_item_count += 1
            lane = self._rng.integers(belt.lanes)
            self.camera.place_item(-130, belt.offset_mm + (lane + 0.5 - belt.lanes / 2) * belt.lane_width_mm)

    def read_answer(self, question):
        self.messages.append(question)
        if self._expects_idle:
            assert self.plant.belt.get_motion_state(self.clock()) == (0, 0)
            assert not any(self.plant.coil_edge_times_s.values())
        self.clock.sleep(1)
        if "Go ahead?" in question:
            if "Lay the target" in question:
                self.camera.place_target_on_belt(create_printed_target(-70, 5, rotation_deg=6))
            else:
                self.camera.clear_scene()
            self._expects_idle = not self._confirms
            return "y" if self._confirms else "n"
        gates = self.plant.config.gates
        index = [gate.grade for gate in gates].index(re.search(r"(?:gate|bin) (\w+)\?", question)[1])
        if question.startswith("Did it go"):
            return "y" if self.plant.compute_outcomes(self.clock()).outlet_indices[0] == index else "n"
        along_mm = self.plant.belt.get_motion_state(self.clock())[0] - self.plant.caps["crossing_mm"][0]
        return str(round(gates[index].distance_mm - along_mm))
