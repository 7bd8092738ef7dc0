config: 1
netdef: yolov9
variant: yolov9t
task: detect
default_labels: coco
size: 640
