# Ultralytics' YOLOv9c for instance masks.
netdef: 1
extends: yolov9c
params: {masks: 32}
layers:
  22 as boxes: DflHead([p3, p4, p5], classes=classes, masks=masks)
  22.proto as protos: Proto(p3, c=256, masks=masks)
outputs: [boxes, protos]
