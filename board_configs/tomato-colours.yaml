# A recipe: red tomatoes by ripeness. Use it with `edge detect --config tomato-colours`, or copy its sections into a
# machine's file. It needs no scale. It has not been tested on photos of tomatoes, and sees only their upper side.
model:
  path: blobs

# These ranges are ours: the standard names its colours only in words. Adjust them to your camera and light.
colours:
  - {name: turned, hue_deg: {from: 330, to: 55}}   # tannish-yellow, pink or red
  - {name: reddish, hue_deg: {from: 330, to: 28}}  # pink or red
  - {name: red, hue_deg: {from: 340, to: 15}, saturation_pct: {from: 45}}

# The stages, and the shares of 10, 30, 60 and 90%, are the colour classification of the US standards for fresh
# tomatoes, 7 CFR 51.1860. Its green is completely green; the allowance of 1% for noise is ours.
grades:
  - {name: green, reddish_pct: {to: 30}, turned_pct: {to: 1}}
  - {name: breakers, reddish_pct: {to: 30}, turned_pct: {above: 1, to: 10}}
  - {name: turning, reddish_pct: {to: 30}, turned_pct: {above: 10}}
  - {name: pink, reddish_pct: {above: 30, to: 60}}
  - {name: light red, reddish_pct: {above: 60}, red_pct: {to: 90}}
  - {name: red, reddish_pct: {above: 60}, red_pct: {above: 90}}

items:
  smallest_mm: 35
  largest_mm: 100
  height_ratio: 0.42
  thickness_ratio: 0.85
