# VGG, with torchvision's weight names. `counts` says how many convolutions each of the five stages has.
netdef: 1
params: {classes: 1000, size: 224, counts: [2, 2, 3, 3, 3], bn: false}
variants:
  vgg11: {counts: [1, 1, 2, 2, 2]}
  vgg13: {counts: [2, 2, 2, 2, 2]}
  vgg16: {}
  vgg19: {counts: [2, 2, 4, 4, 4]}
  vgg11_bn: {counts: [1, 1, 2, 2, 2], bn: true}
  vgg13_bn: {counts: [2, 2, 2, 2, 2], bn: true}
  vgg16_bn: {bn: true}
  vgg19_bn: {counts: [2, 2, 4, 4, 4], bn: true}
fit: [classes]
define:
  # torchvision numbers all of `features` in one run, so its steps are listed first and then built in order.
  # A step is 'bn', 'relu', 'pool', or a number, which is a convolution's width.
  conv_steps(c): ([c, 'bn', 'relu'] if bn else [c, 'relu'])
  stage(c, n): conv_steps(c) * counts[n] + ['pool']

  ConvOrBN(x, *, kind): BN() if kind == 'bn' else Conv(c=kind, k=3, bias=true)
  ReluOrPool(x, *, kind): relu() if kind == 'relu' else maxpool(k=2)
  Step(x, *, kind): ReluOrPool(kind=kind) if kind == 'relu' or kind == 'pool' else ConvOrBN(kind=kind)
inputs:
  images: [3, size, size]
layers:
  steps: stage(64, 0) + stage(128, 1) + stage(256, 2) + stage(512, 3) + stage(512, 4)
  features: repeat(len(steps), Step(kind=steps[i]))
  avgpool: adaptive_avgpool(to=7)
  classifier.0: relu(Linear(flatten(), c=4096))
  classifier.3: relu(Linear(c=4096))
  classifier.6 as logits: Linear(c=classes)
outputs: [logits]
