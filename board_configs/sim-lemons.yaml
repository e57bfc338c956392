# Lemons found by blob analysis, and sorted by a classifier from `edge teach`. docs/config.md explains every key.
# Try it with `edge simulate sim-lemons --produce PHOTOS --classifier FILE`, where PHOTOS has good/ and bad/.
machine: belt

model:
  path: blobs
  class_names: [lemon]

# classifier: {path: quality.onnx}  # relative to this file; --classifier replaces it

grades:
  - {name: good, label: [good]}
  - {name: bad, label: [bad]}
fallback: {grade: bad}  # an item that the classifier is unsure of is rejected

items:
  smallest_mm: 60
  largest_mm: 80
  height_ratio: 0.45
  thickness_ratio: 0.95

camera:
  width_px: 640
  height_px: 540
  fps: 30
  exposure_ms: 1
  readout_ms: 0
  travel: right
  height_mm: 800
  lens: {focal_px: 1100, distortion: [-0.1, 0.02]}

belt:
  speed_mm_s: 430
  ramp_mm_s2: 800
  lanes: 4
  lane_width_mm: 88
  width_mm: 364
  stepper: {step_pin: 32, direction_pin: 29, enable_pin: 31, steps_per_mm: 20}

ejector:
  opening_ms: 15
  closing_ms: 15
  pulse_ms: 30
  footprint_mm: 30

gates:
  - {grade: bad, distance_mm: 520, pins: [11, 12, 13, 15]}

end_of_belt: good

simulation:
  lux: 1500
