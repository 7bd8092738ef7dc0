# YOLOv10's blocks. c is a block's output width.
netdef: 1
use: [blocks/yolo]
define:
  # Changes the width first, and then halves the height and the width of each channel on its own.
  SCDown(x, *, c):
    cv1: CBR(c=c)
    cv2: CBR(c=c, k=3, s=2, g=c, act=identity)

  # Upstream gives this one SiLU, whatever the rest of the model has.
  RepVGGDW(x):
    conv: CBR(c=x.c, k=7, g=x.c, act=identity)
    conv1: CBR(x, c=x.c, k=3, g=x.c, act=identity)
    act: silu(conv + conv1)

  # The compact inverted block. The kernel in its middle is 7x7 if it is `large`.
  CIB(x, *, add, large):
    cv1: seq(DWConv(k=3), CBR(c=2 * x.c), RepVGGDW() if large else DWConv(k=3), CBR(c=x.c), DWConv(k=3))
    out: x + cv1 if add else cv1

  C2fCIB(x, *, c, n=1, add=true, large=false):
    cv1 as a, b: chunk(CBR(c=c), n=2)
    m: chain(n, CIB(add=add, large=large))
    cv2: CBR(cat(a, b, m), c=c)

  # Attention, on half of the channels.
  PSA(x):
    cv1 as a, b: chunk(CBR(c=x.c), n=2)
    attn: b + PixelAttention(b, heads=max(b.c // 64, 1))
    ffn: attn + seq(CBR(attn, c=x.c), CBR(c=b.c, act=identity))
    cv2: CBR(cat(a, ffn), c=x.c)

  # DflHead's twin, trained to find each object once, so that it needs no NMS.
  OneToOneDflHead(maps, *, classes, bins=16, light=true):
    one2one_cv2 as boxes: BoxBranches(maps, bins=bins)
    one2one_cv3 as scores: ClassBranches(maps, classes=classes, light=light)
    dfl.conv.weight as distances: Param(shape=[1, bins, 1, 1])
    out: yolo_layer(boxes, scores, distances, classes=classes)
