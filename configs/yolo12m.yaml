config: 1
netdef: yolo12
variant: yolo12m
task: detect
default_labels: coco
size: 640
