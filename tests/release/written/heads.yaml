# One small backbone, under the head that the variant chooses.
netdef: 1
use: [blocks/yolo, own-blocks.yaml]
params: {classes: 3, head: Anchors, width: 4}
variants:
  anchors: {}
  bins: {head: Bins}
  distances: {head: Distances}
  grid: {head: Grid}
  logits: {head: Logits}
fit: [classes]
ignore: ["*.anchor_grid"]
defaults:
  CBR: {act: silu, eps: 1e-3}
inputs:
  images: [3, 32, 32]
prefix: model
layers:
  0: CBR(images, c=width, k=6, s=2, p=2)
  1: CBR(c=2 * width, k=3, s=4)
  2 as fine: C2f(c=width, add=true)
  3 as coarse: maxpool(k=2)
  4 as found: head([fine, coarse], classes=classes)
outputs: [found]
