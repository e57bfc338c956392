# A hanger line that grades mushrooms by size into five channels. docs/config.md explains its keys.
# Check a copy with `edge check FILE` and try it with `edge simulate FILE`.
machine: hanger

grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 18
  largest_mm: 60
  looks: 3

camera:
  width_px: 640
  height_px: 480
  fps: 30
  exposure_ms: 1
  readout_ms: 30
  travel: right
  height_mm: 280  # from the lens to the backboard behind the hangers
  lens:
    focal_px: 440
    distortion: [-0.18, 0.03]
  zone: {left_px: 160, right_px: 480, top_px: 160, bottom_px: 320}  # wide enough to show the neighbours too

belt:
  speed_mm_s: 400
  ramp_mm_s2: 500
  stepper: {step_pin: 32, direction_pin: 29, enable_pin: 31, steps_per_mm: 20}

hangers:
  pitch_mm: 100
  sensor_pin: 37
  sensor_to_camera_mm: 80  # a hanger's travel from its pulse to the camera axis

cylinder:
  stroke_ms: 50  # from the pin's edge until the rod meets the item
  hold_ms: 20
  return_ms: 50
  window_mm: 30  # the length of travel over which the rod would meet it

# `hangers` counts from the one on the camera's axis. A full channel is skipped for the next one of its grade.
channels:
  - {grade: S, hangers: 4, pin: 11, full_pin: 19}
  - {grade: M, hangers: 6, pin: 12, full_pin: 21}
  - {grade: M, hangers: 8, pin: 13, full_pin: 22}
  - {grade: L, hangers: 10, pin: 15, full_pin: 23}
  - {grade: L, hangers: 12, pin: 16, full_pin: 24}
