# YOLOv9's blocks, under Ultralytics' names. c is a block's output width.
netdef: 1
use: [blocks/yolo]
define:
  # Upstream gives this one SiLU, whatever the rest of the model has.
  RepConv(x, *, c=x.c):
    conv1: CBR(c=c, k=3, act=identity)
    conv2: CBR(x, c=c, act=identity)
    act: silu(conv1 + conv2)

  RepBottleneck(x):
    cv1: RepConv()
    cv2: CBR(c=x.c, k=3)
    out: x + cv2

  RepCSP(x, *, n):
    cv1: CBR(c=x.c // 2)
    m: repeat(n, RepBottleneck())
    cv2: CBR(x, c=cv1.c)
    cv3: CBR(cat(m, cv2), c=x.c)

  # Half of `inner` channels go through two steps, and the result of each is kept.
  RepNCSPELAN4(x, *, c, inner=c, n=1):
    cv1 as a, b: chunk(CBR(c=inner), n=2)
    cv2: seq(RepCSP(n=n), CBR(c=b.c, k=3))
    cv3: seq(RepCSP(n=n), CBR(c=b.c, k=3))
    cv4: CBR(cat(a, b, cv2, cv3), c=c)

  # The same, with one convolution for each step.
  ELAN1(x, *, c):
    cv1 as a, b: chunk(CBR(c=c), n=2)
    cv2: CBR(c=b.c, k=3)
    cv3: CBR(c=b.c, k=3)
    cv4: CBR(cat(a, b, cv2, cv3), c=c)

  # These two halve the height and the width.
  AConv(x, *, c):
    cv1: CBR(avgpool(k=2, s=1), c=c, k=3, s=2)
  ADown(x, *, c):
    halves as a, b: chunk(avgpool(k=2, s=1), n=2)
    cv1: CBR(a, c=c // 2, k=3, s=2)
    cv2: CBR(maxpool(b, k=3, s=2, p=1), c=c // 2)
    out: cat(cv1, cv2)

  SPPELAN(x, *, c, k=5):
    cv1: CBR(c=c // 2)
    pools: chain(3, maxpool(k=k, s=1, p=k // 2))
    cv5: CBR(cat(cv1, pools), c=c)

  # CBLinear makes a list of maps from a level of one backbone, with a map for each level of the next.
  CBLinear(x, *, widths):
    conv: split(Conv(c=sum(widths), bias=true), sizes=widths)
  # CBFuse adds to x the map for its `level` from each of those lists.
  CBFuse(x, lists, *, level):
    start: x
    sums: repeat(len(lists), _ + upsample(lists[i][level], scale=2 ** i))
