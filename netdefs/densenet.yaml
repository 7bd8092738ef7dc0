# DenseNet, with the weight names of torchvision's and timm's modules.
# torchvision's downloads spell norm1 as norm.1: load one into the module, and save its state_dict().
netdef: 1
params: {classes: 1000, size: 224, counts: [6, 12, 24, 16], growth: 32}
variants:
  densenet121: {}
  densenet161: {counts: [6, 12, 36, 24], growth: 48}
  densenet169: {counts: [6, 12, 32, 32]}
  densenet201: {counts: [6, 12, 48, 32]}
fit: [classes]
define:
  DenseLayer(x):
    norm1: relu(BN())
    conv1: Conv(c=4 * growth)
    norm2: relu(BN())
    conv2: Conv(c=growth, k=3)
  DenseBlock(x, *, n): repeat(n, cat(_, DenseLayer(_)), name='denselayer', first=1)
  Transition(x):
    norm: relu(BN())
    conv: Conv(c=x.c // 2)
    pool: avgpool(k=2)
inputs:
  images: [3, size, size]
layers:
  features.conv0: Conv(images, c=2 * growth, k=7, s=2)
  features.norm0: relu(BN())
  features.pool0: maxpool(k=3, s=2, p=1)
  features.denseblock1: DenseBlock(n=counts[0])
  features.transition1: Transition()
  features.denseblock2: DenseBlock(n=counts[1])
  features.transition2: Transition()
  features.denseblock3: DenseBlock(n=counts[2])
  features.transition3: Transition()
  features.denseblock4: DenseBlock(n=counts[3])
  features.norm5: relu(BN())
  classifier as logits: Linear(mean(axes=[2, 3]), c=classes)
outputs: [logits]
