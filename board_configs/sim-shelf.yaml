# A camera over a bed of button mushrooms. docs/config.md explains its keys.
# Check a copy with `edge check FILE` and try it with `edge simulate FILE`.
machine: shelf

grades:
  - {name: S, under_mm: 25}
  - {name: M, from_mm: 25, to_mm: 45}
  - {name: L, above_mm: 45}

items:
  smallest_mm: 10  # smaller pins are ignored
  largest_mm: 65

camera:
  width_px: 1280
  height_px: 960
  exposure_ms: 10
  height_mm: 600  # from the lens to the casing
  lens:
    focal_px: 1200
    distortion: [-0.12, 0.03]

shelf:
  every_min: 60
  harvest_mm: 40
  # photos: time-lapse/  # a directory of photos instead of a camera; then remove the lamp, and any other pins you lack
  lamp: {pin: 11}
  ready: {pin: 13, least_caps: 5}
