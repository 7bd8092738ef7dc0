config: 1
netdef: yolov10
variant: yolov10m
task: detect
default_labels: coco
size: 640
params: {head: OneToOneDflHead}
postprocess: {iou: 1}
