# The blocks that every netdef can call. Each line's key is the child's name in PyTorch.
netdef: 1
define:
  CBR(x, *, c, k=1, s=1, p=none, d=1, g=1, act=relu, eps=1e-5):
    conv: Conv(c=c, k=k, s=s, p=p, d=d, g=g)
    bn: BN(eps=eps)
    act: act()

  ConvBNSiLU(x, *, c, k=1, s=1, p=none, d=1, g=1, eps=1e-3): CBR(c=c, k=k, s=s, p=p, d=d, g=g, act=silu, eps=eps)

  # The same three steps as an nn.Sequential, whose children are 0, 1 and 2.
  SeqCBR(x, *, c, k=1, s=1, p=none, d=1, g=1, act=relu, eps=1e-5):
    0: Conv(c=c, k=k, s=s, p=p, d=d, g=g)
    1: BN(eps=eps)
    2: act()

  ResBlock(x, *, c, s=1):
    conv1: Conv(c=c, k=3, s=s)
    bn1: relu(BN())
    conv2: Conv(c=c, k=3)
    bn2: BN()
    downsample: x if s == 1 and x.c == c else seq(Conv(x, c=c, s=s), BN())
    out: relu(bn2 + downsample)

  # The result has 4 * c channels. The middle has g groups, each of `width` channels when c is 64.
  ResBottleneck(x, *, c, s=1, g=1, width=64, excite=false):
    conv1: Conv(c=c * width // 64 * g)
    bn1: relu(BN())
    conv2: Conv(c=bn1.c, k=3, s=s, g=g)
    bn2: relu(BN())
    conv3: Conv(c=4 * c)
    bn3: BN()
    se: SqueezeExcite(bn3, c=c // 4) if excite else bn3
    downsample: x if s == 1 and x.c == 4 * c else seq(Conv(x, c=4 * c, s=s), BN())
    out: relu(se + downsample)

  # Scales each channel by a gate that is worked out, through c channels, from the whole image.
  SqueezeExcite(x, *, c, act=relu, gate=sigmoid):
    fc1: act(Conv(mean(axes=[2, 3], keep=true), c=c, bias=true))
    fc2: gate(Conv(c=x.c, bias=true))
    out: x * fc2

  # A LayerNorm over an image's channels.
  LayerNorm2d(x, *, eps=1e-6):
    norm: LayerNorm(permute(to=[0, 2, 3, 1]), eps=eps, parent=true)
    out: permute(to=[0, 3, 1, 2])
