# Ultralytics' YOLO12. No layer is wider than cap * width, and `nested` sizes have a C3k in every C3k2.
netdef: 1
use: [blocks/yolo12]
params: {classes: 80, size: 640, depth: 0.5, width: 0.25, cap: 1024, nested: false, residual: false, mlp_ratio: 2,
         pe_bias: false, act: silu}
variants:
  yolo12n: {}
  yolo12s: {width: 0.5}
  yolo12m: {width: 1.0, cap: 512, nested: true}
  yolo12l: {depth: 1.0, width: 1.0, cap: 512, nested: true, residual: true, mlp_ratio: 1.2}
  yolo12x: {depth: 1.0, width: 1.5, cap: 512, nested: true, residual: true, mlp_ratio: 1.2}
fit: [classes, pe_bias]
defaults:
  CBR: {act: act, eps: 1e-3}    # neither is stored in the .wts
  ABlock: {mlp_ratio: mlp_ratio}
  PositionEncoding: {bias: pe_bias}   # the released checkpoints have one; a model made from upstream's YAML has none
define:
  ch(n): 8 * ceil(min(n, cap) * width / 8)
  rep(n): max(1, round(n * depth))
inputs:
  images: [3, size, size]
prefix: model
layers:
  0: CBR(images, c=ch(64), k=3, s=2)
  1: CBR(c=ch(128), k=3, s=2)
  2: C3k2(c=ch(256), n=rep(2), e=0.25, nested=nested)
  3: CBR(c=ch(256), k=3, s=2)
  4 as c3: C3k2(c=ch(512), n=rep(2), e=0.25, nested=nested)
  5: CBR(c=ch(512), k=3, s=2)
  6 as c4: A2C2f(c=ch(512), n=rep(4), areas=4, residual=residual)
  7: CBR(c=ch(1024), k=3, s=2)
  8 as c5: A2C2f(c=ch(1024), n=rep(4), areas=1, residual=residual)
  # top-down; the missing numbers are upstream's weightless layers
  11 as t4: A2C2f(cat(upsample(c5), c4), c=ch(512), n=rep(2))
  14 as p3: A2C2f(cat(upsample(t4), c3), c=ch(256), n=rep(2))
  # bottom-up
  15: CBR(c=ch(256), k=3, s=2)
  17 as p4: A2C2f(cat(_, t4), c=ch(512), n=rep(2))
  18: CBR(c=ch(512), k=3, s=2)
  20 as p5: C3k2(cat(_, c5), c=ch(1024), n=rep(2), nested=true)
  21 as boxes: DflHead([p3, p4, p5], classes=classes, light=true)
outputs: [boxes]
