# Written by `edge calibrate`. While a config names this file, these values take the place of its own.
format: 1
camera:
  width_px: 640
  height_px: 480
  lens:
    focal_px: 452.5
    aspect: 1.002
    centre_px: [322.5, 238.25]
    distortion: [-0.17, 0.028, 0.001, -0.002, 0.003]
  height_mm: 283.4
  tilt_deg: [1.2, -0.8]
  turn_deg: 0.6
  covered_px: [20, 16, 620, 464]
  square_mm: 24.9
  board_mm: 3.0
  error_mm: 0.07
  stated_height_mm: 280.0
belt: {steps_per_mm: 40.6, stated_steps_per_mm: 40.0, counts_per_mm: 2.04, stated_counts_per_mm: 2.0}
shutter: {width_px: 640, height_px: 480, readout_ms: 27.5, stated_readout_ms: 30.0}
gates:
- pins: [11]
  distance_mm: 323.5
  delay_ms: 21.0
  stated_distance_mm: 320.0
- pins: [16]
  distance_mm: 443.5
  delay_ms: 18.5
  stated_distance_mm: 440.0
- pins: [22]
  distance_mm: 563.5
  delay_ms: 24.0
  stated_distance_mm: 560.0
