config: 1
netdef: rtdetr
variant: rtdetr_r34vd
task: detect
default_labels: coco
size: 640
preprocess: {resize: stretch, interpolation: pil-bilinear}
postprocess: {iou: 1}
