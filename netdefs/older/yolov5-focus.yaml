# YOLOv5 as released in v4.0 and v5.0, with a Focus stem and SPP.
netdef: 1
extends: yolov5
layers:
  0: Focus(images, c=ch(64), k=3)
  4 as c3: C3(c=ch(256), n=rep(9))
  8: SPP(c=ch(1024))
  9: C3(c=ch(1024), n=rep(3), add=false)
