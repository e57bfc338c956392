# YOLOv5 on a ShuffleNetV2 backbone. The paper gives no widths: these match its reported model size.
nc: 1
coupled_head: true

backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, nn.MaxPool2d, [3, 2, 1]]
  - [-1, 1, ShuffleUnit, [64, 2]]
  - [-1, 1, ShuffleUnit, [64, 1]] # 3: stride 8
  - [-1, 1, ShuffleUnit, [128, 2]]
  - [-1, 1, ShuffleUnit, [128, 1]]
  - [-1, 1, ShuffleUnit, [128, 1]] # 6: stride 16
  - [-1, 1, ShuffleUnit, [256, 2]]
  - [-1, 1, ShuffleUnit, [256, 1]] # 8: stride 32

head:
  - [-1, 1, Conv, [128, 1, 1]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, C3, [128, False]]
  - [-1, 1, Conv, [64, 1, 1]] # 13
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 3], 1, Concat, [1]]
  - [-1, 1, C3, [64, False]] # 16: stride 8
  - [-1, 1, Conv, [64, 3, 2]]
  - [[-1, 13], 1, Concat, [1]]
  - [-1, 1, C3, [128, False]] # 19: stride 16
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 9], 1, Concat, [1]]
  - [-1, 1, C3, [224, False]] # 22: stride 32
  - [[16, 19, 22], 1, Detect, [nc]]
