# A four-lane mushroom belt under an ordinary webcam. docs/config.md explains every key.
# Check a copy with `edge check FILE` and try it with `edge simulate FILE`.
machine: belt

model:
  # path: my-model.onnx  # relative to this file; by default, the bundled mushroom detector
  # least_score: 0.5     # by default, the model's recommended threshold

# NY/T 1790, by the cap's largest diameter. from_mm and to_mm are inclusive; above_mm and under_mm are exclusive.
grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

# Other grades that the operator's panel may switch to:
# recipes:
#   - {name: Two sizes, grades: [{name: S, under_mm: 40}, {name: L, from_mm: 40}]}

items:
  smallest_mm: 18
  largest_mm: 60
  height_ratio: 0.5     # the rim's height above the belt, over the diameter
  thickness_ratio: 0.6  # the cap's thickness over its diameter: 0 for a coin, 1 for a ball
  looks: 3              # observations of each item while fully in view

camera:
  width_px: 640
  height_px: 480
  fps: 30
  exposure_ms: 2
  readout_ms: 30  # from the first row to the last; 0 for a global shutter
  travel: right   # direction of motion in the image
  height_mm: 280  # from the lens to the belt
  lens:           # 95 degrees across the diagonal, in OpenCV's convention
    focal_px: 440
    distortion: [-0.18, 0.03]
  zone: {left_px: 112, right_px: 528}  # the region of interest that the network receives

belt:
  speed_mm_s: 260
  ramp_mm_s2: 500
  decision_ms: 100  # exposure-to-decision latency assumed when checking the gate distances
  lanes: 4          # lane 1 is at the top of the image, or the left
  lane_width_mm: 65
  width_mm: 272  # between the side rails; it tells a lowered camera from a wrong steps_per_mm
  stepper:          # pins are positions on the 40-pin header
    step_pin: 32
    direction_pin: 29
    enable_pin: 31
    steps_per_mm: 40

ejector:
  opening_ms: 15       # from the pin's edge until the jet starts
  closing_ms: 15
  pulse_ms: 20         # duration of the jet for one item
  longest_on_ms: 1000  # the coil is switched off after this, whatever the belt does
  footprint_mm: 20     # the length of belt that the jet covers
  active_low: false

# Distances are from the camera's axis. One pin per lane. Ejecting the largest grade first clears space around small items.
gates:
  - {grade: L, distance_mm: 320, pins: [11, 12, 13, 15]}
  - {grade: M, distance_mm: 440, pins: [16, 18, 19, 21]}
  - {grade: S, distance_mm: 560, pins: [22, 23, 35, 36]}

# Unsorted items leave at the end of the belt. To save a row of valves, assign the end to a grade and remove its gate:
# end_of_belt: S

# Used only by the simulator.
simulation:
  lux: 300
  layout: lanes  # or scattered: anywhere on the belt, touching
