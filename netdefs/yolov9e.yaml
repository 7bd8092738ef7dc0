# Ultralytics' YOLOv9e. It has two backbones, and each level of the first is added to the finer levels of the second.
netdef: 1
use: [blocks/yolov9]
params: {classes: 80, size: 640, act: silu}
fit: [classes]
defaults:
  CBR: {act: act, eps: 1e-3}    # neither is stored in the .wts
  RepNCSPELAN4: {n: 2}
inputs:
  images: [3, size, size]
prefix: model
layers:
  # the first backbone; the missing numbers are upstream's weightless layers
  1 as a1: CBR(images, c=64, k=3, s=2)
  2: CBR(c=128, k=3, s=2)
  3 as a2: RepNCSPELAN4(c=256, inner=128)
  4: ADown(c=256)
  5 as a3: RepNCSPELAN4(c=512, inner=256)
  6: ADown(c=512)
  7 as a4: RepNCSPELAN4(c=1024, inner=512)
  8: ADown(c=1024)
  9 as a5: RepNCSPELAN4(c=1024, inner=512)
  10 as b1: CBLinear(a1, widths=[64])
  11 as b2: CBLinear(a2, widths=[64, 128])
  12 as b3: CBLinear(a3, widths=[64, 128, 256])
  13 as b4: CBLinear(a4, widths=[64, 128, 256, 512])
  14 as b5: CBLinear(a5, widths=[64, 128, 256, 512, 1024])
  # the second backbone
  15: CBR(images, c=64, k=3, s=2)
  16: CBFuse(_, [b1, b2, b3, b4, b5], level=0)
  17: CBR(c=128, k=3, s=2)
  18: CBFuse(_, [b2, b3, b4, b5], level=1)
  19: RepNCSPELAN4(c=256, inner=128)
  20: ADown(c=256)
  21: CBFuse(_, [b3, b4, b5], level=2)
  22 as c3: RepNCSPELAN4(c=512, inner=256)
  23: ADown(c=512)
  24: CBFuse(_, [b4, b5], level=3)
  25 as c4: RepNCSPELAN4(c=1024, inner=512)
  26: ADown(c=1024)
  27: CBFuse(_, [b5], level=4)
  28: RepNCSPELAN4(c=1024, inner=512)
  29 as c5: SPPELAN(c=512)
  # top-down
  32 as t4: RepNCSPELAN4(cat(upsample(c5), c4), c=512)
  35 as p3: RepNCSPELAN4(cat(upsample(t4), c3), c=256)
  # bottom-up
  36: ADown(c=256)
  38 as p4: RepNCSPELAN4(cat(_, t4), c=512)
  39: ADown(c=512)
  41 as p5: RepNCSPELAN4(cat(_, c5), c=512, inner=1024)
  42 as boxes: DflHead([p3, p4, p5], classes=classes)
outputs: [boxes]
