# YOLO12's blocks. c is a block's output width.
netdef: 1
use: [blocks/yolo]
define:
  # A depthwise convolution that tells attention where each pixel is.
  PositionEncoding(x, *, bias=false, eps=1e-3):
    conv: Conv(c=x.c, k=7, g=x.c, bias=bias)
    bn: BN(eps=eps)

  # The pixels, in reading order, are cut into `areas` runs, and each run attends to itself. A head is 32 wide.
  AreaAttention(x, *, areas):
    qkv: CBR(c=3 * x.c, act=identity)
    tokens: shuffle(to=[x.c // 32, 3 * 32, areas, x.h * x.w // areas], second=[0, 1, 3, 4, 2])
    parts as q, k, v: chunk(n=3, axis=4)
    # Scaling before the product keeps the scores within FP16's range.
    scores: softmax(matmul(q * 32 ** -0.5, k, transpose=true), axis=-1)
    mixed: shuffle(matmul(scores, v), first=[0, 1, 4, 2, 3], to=[x.c, x.h, x.w])
    pe: PositionEncoding(shuffle(v, first=[0, 1, 4, 2, 3], to=[x.c, x.h, x.w]))
    proj: CBR(mixed + pe, c=x.c, act=identity)

  ABlock(x, *, areas, mlp_ratio=2):
    attn: x + AreaAttention(x, areas=areas)
    mlp: attn + seq(CBR(attn, c=int(x.c * mlp_ratio)), CBR(c=x.c, act=identity))

  # With no `areas` it has no attention. A `residual` one scales its result and adds its input.
  A2C2f(x, *, c, n=1, areas=none, residual=false):
    cv1: CBR(c=c // 2)
    m: chain(n, repeat(2, ABlock(areas=areas)) if areas else C3k())
    cv2: CBR(cat(cv1, m), c=c)
    gamma: x + cv2 * view(Param(shape=[c]), to=[1, c, 1, 1]) if residual else cv2
