# Preprocessed as facebook/dinov2-small is.
config: 1
netdef: dinov2
variant: dinov2_small
task: embed
size: 224
preprocess:
  resize: crop
  crop: 0.875
  interpolation: pil-bicubic
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
