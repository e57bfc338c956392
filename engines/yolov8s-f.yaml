# YOLOv8s-F: YOLOv8s on MobileNetV3-Large, with EMA before each concatenation in the upsampling path.
# MobileBlock: channels, stride, kernel, expanded channels, squeeze and excite, ReLU or hard swish.
nc: 1
box_loss: wiou3

backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, MobileBlock, [16, 1, 3, 16, False, RE]]
  - [-1, 1, MobileBlock, [24, 2, 3, 64, False, RE]]
  - [-1, 1, MobileBlock, [24, 1, 3, 72, False, RE]]
  - [-1, 1, MobileBlock, [40, 2, 5, 72, True, RE]]
  - [-1, 1, MobileBlock, [40, 1, 5, 120, True, RE]]
  - [-1, 1, MobileBlock, [40, 1, 5, 120, True, RE]] # 6: stride 8
  - [-1, 1, MobileBlock, [80, 2, 3, 240, False, HS]]
  - [-1, 1, MobileBlock, [80, 1, 3, 200, False, HS]]
  - [-1, 1, MobileBlock, [80, 1, 3, 184, False, HS]]
  - [-1, 1, MobileBlock, [80, 1, 3, 184, False, HS]]
  - [-1, 1, MobileBlock, [112, 1, 3, 480, True, HS]]
  - [-1, 1, MobileBlock, [112, 1, 3, 672, True, HS]] # 12: stride 16
  - [-1, 1, MobileBlock, [160, 2, 5, 672, True, HS]]
  - [-1, 1, MobileBlock, [160, 1, 5, 960, True, HS]]
  - [-1, 1, MobileBlock, [160, 1, 5, 960, True, HS]]
  - [-1, 1, Conv, [960, 1, 1]]
  - [-1, 1, SPPF, [512, 5]] # 17: stride 32

head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [-1, 1, EMA, [512, 1]]
  - [[-1, 12], 1, Concat, [1]]
  - [-1, 1, C2f, [256]] # 21
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [-1, 1, EMA, [256, 1]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, C2f, [128]] # 25: stride 8
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 21], 1, Concat, [1]]
  - [-1, 1, C2f, [256]] # 28: stride 16
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 17], 1, Concat, [1]]
  - [-1, 1, C2f, [512]] # 31: stride 32
  - [[25, 28, 31], 1, Detect, [nc]]
