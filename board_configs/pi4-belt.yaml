# A three-lane mushroom belt on a Raspberry Pi 4, with a USB webcam. docs/bring-up.md has its wiring, and docs/config.md every key.
# The sizes and distances are those of an example machine: measure yours with `edge calibrate`.
machine: belt
board: pi4

model:
  # path: my-model.onnx  # relative to this file; by default, the bundled mushroom detector

# NY/T 1790, by the cap's largest diameter. from_mm and to_mm are inclusive; above_mm and under_mm are exclusive.
grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 18
  largest_mm: 60

camera:
  source: {driver: v4l2, device: /dev/video0}  # a name from /dev/v4l/by-id survives replugging
  width_px: 640
  height_px: 480
  fps: 30
  exposure_ms: 2
  readout_ms: 30
  travel: right
  height_mm: 280
  lens: {focal_px: 440, distortion: [-0.18, 0.03]}
  zone: {left_px: 128, right_px: 512, top_px: 64, bottom_px: 416}

belt:
  speed_mm_s: 150
  ramp_mm_s2: 500
  decision_ms: 250  # `edge selftest` measures it on this board
  lanes: 3
  lane_width_mm: 65
  width_mm: 207  # between the side rails; it tells a lowered camera from a wrong steps_per_mm
  stepper:  # pins are positions on the 40-pin header
    step_pin: 32  # config.txt: dtoverlay=pwm,pin=12,func=4
    direction_pin: 29
    enable_pin: 31
    steps_per_mm: 40
  # encoder: {pin: 7, counts_per_mm: 3}  # corrects for slip, and detects a stall

ejector:
  opening_ms: 15
  closing_ms: 15
  pulse_ms: 20
  footprint_mm: 20
  longest_on_ms: 1000  # these three are the coil's ratings
  most_duty: 0.5
  duty_window_s: 60

# Distances are from the camera's axis. One pin per lane. Ejecting the largest grade first clears space around small items.
gates:
  - {grade: L, distance_mm: 320, pins: [11, 12, 13]}
  - {grade: M, distance_mm: 440, pins: [15, 16, 18]}
  - {grade: S, distance_mm: 560, pins: [19, 21, 22]}

# These signals are handled in software. They do not replace a hardwired emergency stop.
safety:
  estop_pin: 37      # a normally closed contact to ground
  start_pin: 38      # a normally open button to ground; after a fault it resets first
  heartbeat_pin: 40  # 50 Hz while there is no fault
