config: 1
netdef: heads
variant: logits
weights: classifier.wts
task: classify
labels: {0: ant, 1: bee, 2: cat}
outputs: [model.1]
replace:
  model.3: avgpool(k=2)
preprocess: {resize: crop, crop: 0.875, interpolation: pil-bicubic, mean: 0.45, std: [0.2, 0.25, 0.3]}
postprocess: {top: 2}
