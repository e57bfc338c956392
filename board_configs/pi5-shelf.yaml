# A shelf monitor on a Raspberry Pi 5 with a Camera Module 3. docs/config.md explains its keys, and docs/shelf.md the wiring.
# Check a copy with `edge check FILE`, try it with `edge simulate FILE`, and take one real image with `edge run FILE --once`.
machine: shelf
board: pi5

# The bundled model finds button mushrooms. For maturity classes, train your own and add class rules and a fallback.
model:
  # path: oysters.onnx

grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 10    # smaller pins are ignored
  largest_mm: 65
  height_ratio: 0.5  # a rim's height above the casing, over its diameter. Measure a few: it sets the size correction

camera:
  source:
    driver: picamera2
    controls: {AfMode: 0, LensPosition: 1.8}  # fixed focus, in dioptres: focusing would change the scale
  width_px: 2304
  height_px: 1296
  fps: 10
  exposure_ms: 10    # a whole number of mains half-cycles: 10 at 50 Hz, 8.33 at 60 Hz
  height_mm: 550     # from the lens to the casing
  lens: {focal_px: 1690}  # nominal; `edge calibrate camera` measures it

shelf:
  every_min: 30
  settle_s: 2        # delay from switching the lamp on to the capture
  harvest_mm: 40
  # harvest_grades: [M]  # only these, of those that are large enough
  # output: pick-lists/  # by default NAME-output, beside this file
  lamp: {pin: 11}    # to a MOSFET or relay board, with a pull-down
  ready: {pin: 13, least_caps: 5}
