# YOLOv10. No layer is wider than cap * width. Larger sizes have a C2fCIB in more layers: block8 is layer 8's.
# A checkpoint has two heads: DflHead is followed by NMS, and OneToOneDflHead needs none.
netdef: 1
use: [blocks/yolov10]
params: {classes: 80, size: 640, depth: 0.33, width: 0.25, cap: 1024, act: silu, head: DflHead,
         block6: C2f, block8: C2fCIB, block13: C2f, block19: C2f, large_kernels: false}
variants:
  yolov10n: {block8: C2f, large_kernels: true}
  yolov10s: {width: 0.5, large_kernels: true}
  yolov10m: {depth: 0.67, width: 0.75, cap: 768, block19: C2fCIB}
  yolov10b: {depth: 0.67, width: 1.0, cap: 512, block13: C2fCIB, block19: C2fCIB}
  yolov10l: {depth: 1.0, width: 1.0, cap: 512, block13: C2fCIB, block19: C2fCIB}
  yolov10x: {depth: 1.0, width: 1.25, cap: 512, block6: C2fCIB, block13: C2fCIB, block19: C2fCIB}
fit: [classes]
ignore: ["model.23.cv[23].*", "model.23.one2one_*"]   # the head that is not chosen
defaults:
  CBR: {act: act, eps: 1e-3}    # neither is stored in the .wts
  C2fCIB: {large: large_kernels}
define:
  ch(n): 8 * ceil(min(n, cap) * width / 8)
  rep(n): max(1, round(n * depth))
inputs:
  images: [3, size, size]
prefix: model
layers:
  0: CBR(images, c=ch(64), k=3, s=2)
  1: CBR(c=ch(128), k=3, s=2)
  2: C2f(c=ch(128), n=rep(3), add=true)
  3: CBR(c=ch(256), k=3, s=2)
  4 as c3: C2f(c=ch(256), n=rep(6), add=true)
  5: SCDown(c=ch(512))
  6 as c4: block6(c=ch(512), n=rep(6), add=true)
  7: SCDown(c=ch(1024))
  8: block8(c=ch(1024), n=rep(3), add=true)
  9: SPPF(c=ch(1024))
  10 as c5: PSA()
  # top-down; the missing numbers are upstream's weightless layers
  13 as t4: block13(cat(upsample(c5), c4), c=ch(512), n=rep(3))
  16 as p3: C2f(cat(upsample(t4), c3), c=ch(256), n=rep(3))
  # bottom-up
  17: CBR(c=ch(256), k=3, s=2)
  19 as p4: block19(cat(_, t4), c=ch(512), n=rep(3))
  20: SCDown(c=ch(512))
  22 as p5: C2fCIB(cat(_, c5), c=ch(1024), n=rep(3))
  23 as boxes: head([p3, p4, p5], classes=classes, light=true)
outputs: [boxes]
