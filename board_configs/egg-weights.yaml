# A recipe: hens' eggs by weight class. Use it with `edge detect --config egg-weights --px-per-mm N`, or copy its
# sections into a machine's file. The weight is estimated from the outline, so it does not replace a legal scale.
model:
  path: blobs

# The limits are the EU's weight grades for Class A eggs: Regulation (EC) No 589/2008, since replaced by Delegated
# Regulation (EU) 2023/2465.
grades:
  - {name: S, weight_g: {under: 53}}
  - {name: M, weight_g: {from: 53, under: 63}}
  - {name: L, weight_g: {from: 63, under: 73}}
  - {name: XL, weight_g: {from: 73}}

# Everything below is ours, not the standard's.
fallback:
  grade: weigh by hand  # an egg whose outline is cut or unreliable

weight:
  density_g_cm3: 1.08  # a starting value for fresh eggs; `edge calibrate weight` replaces it

items:
  smallest_mm: 40
  largest_mm: 75
  height_ratio: 0.38
  thickness_ratio: 0.76
