# Ultralytics' YOLOv9c.
netdef: 1
use: [blocks/yolov9]
params: {classes: 80, size: 640, act: silu}
fit: [classes]
defaults:
  CBR: {act: act, eps: 1e-3}    # neither is stored in the .wts
inputs:
  images: [3, size, size]
prefix: model
layers:
  0: CBR(images, c=64, k=3, s=2)
  1: CBR(c=128, k=3, s=2)
  2: RepNCSPELAN4(c=256, inner=128)
  3: ADown(c=256)
  4 as c3: RepNCSPELAN4(c=512, inner=256)
  5: ADown(c=512)
  6 as c4: RepNCSPELAN4(c=512)
  7: ADown(c=512)
  8: RepNCSPELAN4(c=512)
  9 as c5: SPPELAN(c=512)
  # top-down; the missing numbers are upstream's weightless layers
  12 as t4: RepNCSPELAN4(cat(upsample(c5), c4), c=512)
  15 as p3: RepNCSPELAN4(cat(upsample(t4), c3), c=256)
  # bottom-up
  16: ADown(c=256)
  18 as p4: RepNCSPELAN4(cat(_, t4), c=512)
  19: ADown(c=512)
  21 as p5: RepNCSPELAN4(cat(_, c5), c=512)
  22 as boxes: DflHead([p3, p4, p5], classes=classes)
outputs: [boxes]
