# A hanger line on a Raspberry Pi 5. docs/config.md explains its keys, and docs/bring-up.md the wiring.
# Unmodified, it grades mushrooms by size. For roses, take `model`, `grades` and `fallback` from `edge init rose-openness`.
machine: hanger
board: pi5

# The bundled model is a small network, and receives only camera.zone. `edge train` makes one like it for your produce.
model:
  # path: roses.onnx

grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 18
  largest_mm: 60
  looks: 3

camera:
  source: {driver: picamera2}
  width_px: 640
  height_px: 480
  fps: 60
  exposure_ms: 1
  readout_ms: 0
  travel: right
  height_mm: 400  # from the lens to the backboard behind the hangers
  lens: {focal_px: 765, distortion: [-0.3, 0.1]}
  zone: {left_px: 192, right_px: 448, top_px: 144, bottom_px: 336}  # one hanger, and no more

belt:
  speed_mm_s: 250  # 9,000 hangers an hour
  ramp_mm_s2: 500
  stepper: {step_pin: 32, direction_pin: 29, enable_pin: 31, steps_per_mm: 20}
  # With a servo or a geared motor of its own, remove the stepper and use these:
  # permit_pin: 18  # not 29 or 31, which are pulled up while the board boots
  # encoder: {pin: 7, counts_per_mm: 2}

hangers:
  pitch_mm: 100
  sensor_pin: 36           # an NPN photo sensor, through an optocoupler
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

# These signals are handled in software. They do not replace a hardwired emergency stop.
safety:
  estop_pin: 37
  start_pin: 38
  stop_pin: 35  # a normally closed button to ground: the belt ramps down, and keeps its count
  heartbeat_pin: 40
