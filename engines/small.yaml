# The bundled detector's network, in Ultralytics' format: tiny.yaml, wider at strides 16 and 32, where a channel costs
# least. A coupled head pays for most of the extra width.
nc: 1
reg_max: 1
activation: torch.nn.ReLU()
coupled_head: true

backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 1]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Bottleneck, [32]] # 4: stride 8
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 2, Bottleneck, [64]] # 6: stride 16
  - [-1, 1, Conv, [96, 3, 2]]
  - [-1, 2, Bottleneck, [96]] # 8: stride 32, with a receptive field that covers a 200 px cap

head:
  - [-1, 1, Conv, [48, 1, 1]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, Conv, [64, 1, 1]]
  - [-1, 1, Conv, [64, 3, 1]] # 13: stride 16
  - [-1, 1, Conv, [16, 1, 1]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 1, Conv, [24, 3, 1]]
  - [-1, 1, Conv, [24, 3, 1]] # 18: stride 8
  - [[18, 13], 1, Detect, [nc]]
