config: 1
netdef: heads.yaml
variant: anchors
weights: detector.wts
task: detect
params: {width: 4}
size: 32x48
preprocess: {resize: letterbox, pad: 100, order: bgr, divide: 128, mean: [0.9, 1.0, 1.1], std: 0.5}
postprocess: {conf: 0.1, iou: 0.5, max_objects: 6}
opt_level: 0
