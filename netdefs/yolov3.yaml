# YOLOv3 with anchors, as Ultralytics' yolov3 and yolov5 repositories train it. Darknet's own files name no weights.
netdef: 1
use: [blocks/yolo]
params: {classes: 80, anchors: 3, size: 640, spp: false, act: silu}
variants:
  yolov3: {}
  yolov3-spp: {spp: true}
fit: [classes, anchors]
ignore: ["*.anchor_grid", "*.strides"]   # written for tensorrtx; both follow from the rest
defaults:
  Bottleneck: {k: 1, e: 0.5}
  CBR: {act: act, eps: 1e-3}    # neither is stored in the .wts
inputs:
  images: [3, size, size]
prefix: model
layers:
  0: CBR(images, c=32, k=3)
  1: CBR(c=64, k=3, s=2)
  2: Bottleneck()
  3: CBR(c=128, k=3, s=2)
  4: repeat(2, Bottleneck())
  5: CBR(c=256, k=3, s=2)
  6 as c3: repeat(8, Bottleneck())
  7: CBR(c=512, k=3, s=2)
  8 as c4: repeat(8, Bottleneck())
  9: CBR(c=1024, k=3, s=2)
  10: repeat(4, Bottleneck())
  # top-down; the missing numbers are upstream's weightless layers
  11: Bottleneck(add=false)
  12: SPP(c=512) if spp else CBR(c=512)
  13: CBR(c=1024, k=3)
  14 as t5: CBR(c=512)
  15 as p5: CBR(c=1024, k=3)
  16: CBR(t5, c=256)
  19: Bottleneck(cat(upsample(_), c4), c=512, add=false)
  20: Bottleneck(add=false)
  21 as t4: CBR(c=256)
  22 as p4: CBR(c=512, k=3)
  23: CBR(t4, c=128)
  26: Bottleneck(cat(upsample(_), c3), c=256, add=false)
  27 as p3: repeat(2, Bottleneck(add=false))
  28 as boxes: AnchorHead([p3, p4, p5], classes=classes, anchors=anchors)
outputs: [boxes]
