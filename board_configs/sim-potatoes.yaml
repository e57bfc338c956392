# Potatoes graded by length, found by blob analysis with no model. docs/config.md explains every key.
# Try it with `edge simulate sim-potatoes`.
machine: belt

model:
  path: blobs
  class_names: [potato]

grades:
  - {name: short, length_mm: {under: 65}}
  - {name: medium, length_mm: {from: 65, under: 90}}
  - {name: long, length_mm: {from: 90}}

items:
  smallest_mm: 45  # these two are lengths
  largest_mm: 110
  height_ratio: 0.43  # for an elongated item, these two are relative to its breadth
  thickness_ratio: 0.85

camera:
  width_px: 800
  height_px: 600
  fps: 30
  exposure_ms: 1
  readout_ms: 0
  travel: right
  height_mm: 900
  lens: {focal_px: 1200, distortion: [-0.1, 0.02]}

belt:
  speed_mm_s: 400
  ramp_mm_s2: 800
  lanes: 4
  lane_width_mm: 100
  width_mm: 412
  stepper: {step_pin: 32, direction_pin: 29, enable_pin: 31, steps_per_mm: 20}

ejector:
  opening_ms: 15
  closing_ms: 15
  pulse_ms: 30
  footprint_mm: 30

gates:
  - {grade: long, distance_mm: 600, pins: [11, 12, 13, 15]}
  - {grade: medium, distance_mm: 780, pins: [16, 18, 19, 21]}

end_of_belt: short

simulation:
  produce: potatoes
  lux: 1500
