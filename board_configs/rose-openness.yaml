# A recipe: fresh-cut roses by openness, for a model of your own. Use it with `edge detect --config`, or copy
# its three sections into a machine's file. It has not been tested on photos of roses.
model:
  path: roses.onnx  # from `edge train`, with these five class names

# Label the inner petals. Their box does not give the flower's size, so these rules have no size limits.
grades:
  - {name: degree 1, classes: degree1}  # closed or barely open, with a pointed centre
  - {name: degree 2, classes: degree2}  # the centre has opened
  - {name: degree 3, classes: degree3}  # looser, with the third layer of petals still in
  - {name: degree 4, classes: degree4}  # the third layer has come away
  - {name: deformed, classes: deformed}

# The grade of a flower with a low score or conflicting observations. On a machine, give this grade an outlet too.
fallback:
  grade: check by hand
  least_score: 0.5
  least_agreement: 0.75
