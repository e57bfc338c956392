# A recipe: potatoes for processing, by size and shape. Use it with `edge detect --config potato-sizes --px-per-mm N`,
# or copy its sections into a machine's file. It does not look for defects, which the standard also limits.
model:
  path: blobs

# From the US standards for potatoes for processing, 7 CFR 51.3410: No. 1 has a diameter of at least 2 in (50.8 mm) and
# is "fairly well shaped"; No. 2 has at least 1.5 in (38.1 mm) and is "not seriously misshapen".
# Ours: breadth_mm as the diameter, and the solidity limits for those two phrases (a knob or a bend lowers solidity).
# The standard's alternative minimum of 4 oz is not applied.
grades:
  - {name: No. 1, breadth_mm: {from: 50.8}, solidity: {from: 0.96}}
  - {name: No. 2, breadth_mm: {from: 50.8}, solidity: {from: 0.9, under: 0.96}}
  - {name: No. 2, breadth_mm: {from: 38.1, under: 50.8}, solidity: {from: 0.9}}
  - {name: misshapen, breadth_mm: {from: 38.1}, solidity: {under: 0.9}}
  - {name: undersize, breadth_mm: {under: 38.1}}

# Everything below is ours, not the standard's.
fallback:
  grade: check by hand  # a potato whose outline is cut or unreliable

items:
  smallest_mm: 25
  largest_mm: 180
  height_ratio: 0.33
  thickness_ratio: 0.66
