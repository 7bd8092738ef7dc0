netdef: 1
extends: yolov5
params: {classes: 2, width: 0.015, size: 64, act: leaky_relu}
layers:
  9: SPP(c=ch(1024), k=[3, 5])
  13: C2f(cat(upsample(t5), c4), c=ch(512), n=rep(3))
