# YOLOv3-tiny with anchors, as Ultralytics' yolov3 and yolov5 repositories train it.
netdef: 1
use: [blocks/yolo]
params: {classes: 80, anchors: 3, size: 640, act: silu}
fit: [classes, anchors]
ignore: ["*.anchor_grid", "*.strides"]   # written for tensorrtx; both follow from the rest
defaults:
  CBR: {act: act, eps: 1e-3}    # neither is stored in the .wts
inputs:
  images: [3, size, size]
prefix: model
layers:
  # the missing numbers are upstream's weightless layers
  0: CBR(images, c=16, k=3)
  2: CBR(maxpool(k=2), c=32, k=3)
  4: CBR(maxpool(k=2), c=64, k=3)
  6: CBR(maxpool(k=2), c=128, k=3)
  8 as c4: CBR(maxpool(k=2), c=256, k=3)
  10: CBR(maxpool(k=2), c=512, k=3)
  12: maxpool(pad(bottom=1, right=1), k=2, s=1)
  13: CBR(c=1024, k=3)
  14 as t5: CBR(c=256)
  15 as p5: CBR(c=512, k=3)
  16: CBR(t5, c=128)
  19 as p4: CBR(cat(upsample(_), c4), c=256, k=3)
  20 as boxes: AnchorHead([p4, p5], classes=classes, anchors=anchors)
outputs: [boxes]
