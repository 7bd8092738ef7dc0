config: 1
netdef: yolov9
variant: yolov9m
task: detect
default_labels: coco
size: 640
