config: 1
netdef: yolov9e-seg
task: segment
default_labels: coco
size: 640
