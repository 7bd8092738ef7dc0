# Ultralytics' YOLOv9e for instance masks.
netdef: 1
extends: yolov9e
params: {masks: 32}
layers:
  42 as boxes: DflHead([p3, p4, p5], classes=classes, masks=masks)
  42.proto as protos: Proto(p3, c=256, masks=masks)
outputs: [boxes, protos]
