config: 1
netdef: yolov9c-seg
task: segment
default_labels: coco
size: 640
