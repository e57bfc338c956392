# A four-lane mushroom belt on a Jetson Orin Nano, with a CSI camera. docs/bring-up.md has its wiring, and docs/config.md every key.
# The sizes and distances are those of an example machine: measure yours with `edge calibrate`.
# It needs JetPack 6.2.2 or newer: on 6.0 to 6.2.1 outputs float when the process ends.
machine: belt
board: orin-nano

model:
  # By default, the bundled detector runs on the CPU. For the GPU: edge build --output mushroom.engine
  # path: mushroom.engine

# NY/T 1790, by the cap's largest diameter. from_mm and to_mm are inclusive; above_mm and under_mm are exclusive.
grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 18
  largest_mm: 60

camera:
  source: {driver: gstreamer}
  width_px: 1280
  height_px: 720
  fps: 60
  exposure_ms: 1
  readout_ms: 14
  travel: right
  height_mm: 520
  lens: {focal_px: 1357}  # an IMX219
  zone: {left_px: 288, right_px: 992}

belt:
  speed_mm_s: 400
  ramp_mm_s2: 500
  decision_ms: 100  # `edge selftest` measures it on this board
  lanes: 4
  lane_width_mm: 65
  width_mm: 272  # between the side rails; it tells a lowered camera from a wrong steps_per_mm
  stepper:  # pins are positions on the 40-pin header
    step_pin: 32  # set it to PWM with jetson-io; every other pin needs its pinmux set too
    direction_pin: 29
    enable_pin: 31
    steps_per_mm: 40
  encoder: {pin: 7, counts_per_mm: 3}  # each rate change cuts a step short on a Jetson, so step counts drift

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
  - {grade: L, distance_mm: 320, pins: [11, 12, 13, 15]}
  - {grade: M, distance_mm: 440, pins: [16, 18, 19, 21]}
  - {grade: S, distance_mm: 560, pins: [22, 23, 35, 36]}

# These signals are handled in software. They do not replace a hardwired emergency stop.
safety:
  estop_pin: 37      # a normally closed contact to ground
  start_pin: 38      # a normally open button to ground; after a fault it resets first
  heartbeat_pin: 40  # 50 Hz while there is no fault
