# A recipe: oyster mushrooms by trade grade, for a model of your own. Use it with `edge detect --config`, or copy
# its three sections into a machine's file.
model:
  path: oysters.onnx  # from `edge train`, with these four class names

grades:
  - {name: special, classes: special}
  - {name: first, classes: first}
  - {name: second, classes: second}
  - {name: unripe, classes: unripe}

# The grade of a cluster with a low score or conflicting observations. This choice never overstates its quality.
fallback:
  grade: second
  least_score: 0.5
  least_agreement: 0.75
