# Ultralytics' YOLOv9t, s and m. w1 to w5 are the widths at strides 2 to 32.
netdef: 1
use: [blocks/yolov9]
params: {classes: 80, size: 640, w1: 16, w2: 32, w3: 64, w4: 96, w5: 128, depth: 3, stage2: ELAN1, act: silu}
variants:
  yolov9t: {}
  yolov9s: {w1: 32, w2: 64, w3: 128, w4: 192, w5: 256}
  yolov9m: {w1: 32, w2: 128, w3: 240, w4: 360, w5: 480, depth: 1, stage2: RepNCSPELAN4}
fit: [classes]
defaults:
  CBR: {act: act, eps: 1e-3}    # neither is stored in the .wts
  RepNCSPELAN4: {n: depth}
define:
  half(n): 8 * ceil(n / 16)
inputs:
  images: [3, size, size]
prefix: model
layers:
  0: CBR(images, c=w1, k=3, s=2)
  1: CBR(c=2 * w1, k=3, s=2)
  2: stage2(c=w2)
  3: AConv(c=w3)
  4 as c3: RepNCSPELAN4(c=w3)
  5: AConv(c=w4)
  6 as c4: RepNCSPELAN4(c=w4)
  7: AConv(c=w5)
  8: RepNCSPELAN4(c=w5)
  9 as c5: SPPELAN(c=w5)
  # top-down; the missing numbers are upstream's weightless layers
  12 as t4: RepNCSPELAN4(cat(upsample(c5), c4), c=w4)
  15 as p3: RepNCSPELAN4(cat(upsample(t4), c3), c=w3)
  # bottom-up
  16: AConv(c=half(w4))
  18 as p4: RepNCSPELAN4(cat(_, t4), c=w4)
  19: AConv(c=half(w5))
  21 as p5: RepNCSPELAN4(cat(_, c5), c=w5)
  22 as boxes: DflHead([p3, p4, p5], classes=classes)
outputs: [boxes]
