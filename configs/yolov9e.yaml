config: 1
netdef: yolov9e
task: detect
default_labels: coco
size: 640
