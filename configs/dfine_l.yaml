config: 1
netdef: dfine
variant: dfine_l
task: detect
default_labels: coco
size: 640
preprocess: {resize: stretch, interpolation: pil-bilinear}
postprocess: {iou: 1}
