# Six lanes of air jets under a strobed global-shutter camera: 10,800 mushrooms a minute need 1.55 m/s.
# docs/config.md explains every key. Try it with `edge simulate sim-belt-fast --rate 10800 --realtime`.
machine: belt

grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 18
  largest_mm: 60
  looks: 3

camera:
  width_px: 728     # a 1456x1088 global-shutter sensor, binned two by two
  height_px: 544
  fps: 60
  exposure_ms: 0.1  # the strobe's flash
  readout_ms: 0
  travel: right
  height_mm: 700
  lens:
    focal_px: 870
    distortion: [-0.1, 0.02]
  trigger: {pin: 33, strobe_pin: 37}

belt:
  speed_mm_s: 2000
  ramp_mm_s2: 1000
  lanes: 6
  lane_width_mm: 65
  width_mm: 402  # between the side rails; it tells a lowered camera from a wrong steps_per_mm
  stepper:
    step_pin: 32
    direction_pin: 29
    enable_pin: 31
    steps_per_mm: 10

ejector:
  opening_ms: 2
  closing_ms: 2
  pulse_ms: 4
  longest_on_ms: 250
  footprint_mm: 20

# Ejecting the largest grade first clears space around small items.
gates:
  - {grade: L, distance_mm: 700, pins: [7, 8, 10, 11, 12, 13]}
  - {grade: M, distance_mm: 850, pins: [15, 16, 18, 19, 21, 22]}
  - {grade: S, distance_mm: 1000, pins: [23, 24, 26, 35, 36, 38]}

simulation:
  lux: 300
