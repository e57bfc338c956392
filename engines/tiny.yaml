# The default network of `edge train`, in Ultralytics' format.
# Plain 3x3 convolutions with ReLU, in widths that are multiples of 8: onnxruntime and TensorRT fuse each into one
# kernel. reg_max 1 drops the box distribution head, since sizes are measured from the traced outline.
nc: 1
reg_max: 1
activation: torch.nn.ReLU()

backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [16, 3, 1]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Bottleneck, [32]] # 4: stride 8
  - [-1, 1, Conv, [48, 3, 2]]
  - [-1, 1, Bottleneck, [48]] # 6: stride 16
  - [-1, 1, Conv, [64, 3, 2]]
  - [-1, 2, Bottleneck, [64]] # 8: stride 32, with a receptive field that covers a 200 px cap

head:
  - [-1, 1, Conv, [32, 1, 1]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, Conv, [48, 1, 1]]
  - [-1, 1, Conv, [48, 3, 1]] # 13: stride 16
  - [-1, 1, Conv, [16, 1, 1]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 4], 1, Concat, [1]]
  - [-1, 1, Conv, [24, 3, 1]] # 17: stride 8
  - [[17, 13], 1, Detect, [nc]]
