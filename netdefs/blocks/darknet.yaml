# Darknet's layers, for imported .cfg files. The weights have the names that tensorrtx reads.
netdef: 1
define:
  leaky(x): leaky_relu(x, slope=0.1)

  # [convolutional], with and without batch_normalize.
  ConvBN(x, *, c, k=1, s=1, p=none, d=1, g=1, act=leaky, eps=1e-5):
    Conv2d: Conv(c=c, k=k, s=s, p=p, d=d, g=g)
    BatchNorm2d: BN(eps=eps)
    activation: act()

  ConvBias(x, *, c, k=1, s=1, p=none, d=1, g=1, act=identity):
    Conv2d: Conv(c=c, k=k, s=s, p=p, d=d, g=g, bias=true)
    activation: act()

  # Each s x s square of pixels goes along the channels, row by row.
  reorg3d(x, *, s): >-
    reshape(shuffle(x, to=[x.c, x.h // s, s, x.w // s, s], second=[0, 3, 5, 1, 2, 4]),
    to=[s * s * x.c, x.h // s, x.w // s])
