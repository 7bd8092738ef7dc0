# Every block of the shipped files, with as many settings as possible left at their defaults.
netdef: 1
use: [blocks/yolox]
inputs:
  images: [3, 32, 32]
layers:
  x: Focus(images, c=8)
  core: seq(ConvBNSiLU(c=8), SeqCBR(c=8), ResBlock(c=8), ResBottleneck(c=2), SqueezeExcite(c=2), LayerNorm2d())
  stages: seq(DWConv(x), Bottleneck(), C3(c=8), C3k(), C2f(c=8), C3k2(c=8))
  pooled: seq(SPP(x, c=8), SPPF(c=8))
  looked: seq(C2PSA(x), PSABlock(), PixelAttention(heads=2))
  yolox: seq(SeparableCBR(x, c=8), Conv3x3(), CspBottleneck(), CspLayer(), SppBottleneck())
  small: maxpool(x, k=2)
  anchor: AnchorHead([small], classes=2)
  dfl: DflHead([small], classes=2)
  distance: DistanceHead([small], classes=2, keypoints=[2, 2])
  single: OneToOneHead([small], classes=2, angle=true)
  grid: GridHead([small], classes=2, c=4)
  proto: Proto(small, c=4)
  fused: FusedProto([x, small], c=4)
  logits: ClassifyHead(small, classes=2)
outputs: [core, stages, pooled, looked, yolox, anchor, dfl, distance, single, grid, proto, fused, logits]
