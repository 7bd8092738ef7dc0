config: 1
netdef: yolov9c
task: detect
default_labels: coco
size: 640
