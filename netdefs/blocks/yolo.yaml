# YOLO's blocks and heads. They are made of CBR, so set its act and eps under the netdef's defaults:.
# c is a block's output width, and e the share of it that is used inside.
netdef: 1
use: [blocks/yolo-heads]
define:
  DWConv(x, *, c=x.c, k=1, s=1, d=1): CBR(c=c, k=k, s=s, d=d, g=min(x.c, c))

  # Each 2x2 square of pixels goes along the channels, column by column.
  Focus(x, *, c, k=1, s=1):
    squares: shuffle(to=[x.c, x.h // 2, 2, x.w // 2, 2], second=[0, 5, 3, 1, 2, 4])
    conv: CBR(reshape(to=[4 * x.c, x.h // 2, x.w // 2]), c=c, k=k, s=s)

  Bottleneck(x, *, c=x.c, k=3, k2=3, e=1, g=1, add=true):
    cv1: CBR(c=int(c * e), k=k)
    cv2: CBR(c=c, k=k2, g=g)
    out: x + cv2 if add and c == x.c else cv2

  C3(x, *, c, n=1, k=1, k2=3, e=0.5, g=1, add=true):
    cv1: CBR(c=int(c * e))
    m: repeat(n, Bottleneck(k=k, k2=k2, g=g, add=add))
    cv2: CBR(x, c=cv1.c)
    cv3: CBR(cat(m, cv2), c=c)

  C3k(x, *, c=x.c, n=2, k=3, e=0.5, g=1, add=true): C3(c=c, n=n, k=k, k2=k, e=e, g=g, add=add)

  C2f(x, *, c, n=1, e=0.5, g=1, add=false):
    cv1 as a, b: chunk(CBR(c=2 * int(c * e)), n=2)
    m: chain(n, Bottleneck(g=g, add=add))
    cv2: CBR(cat(a, b, m), c=c)

  # C2f with narrower bottlenecks. `nested` puts a C3k in the place of each; `attend` follows each with attention.
  C3k2(x, *, c, n=1, e=0.5, g=1, add=true, nested=false, attend=false):
    cv1 as a, b: chunk(CBR(c=2 * int(c * e)), n=2)
    m: chain(n, C3k2Attention(g=g, add=add) if attend else C3k2Unit(g=g, add=add, nested=nested))
    cv2: CBR(cat(a, b, m), c=c)
  C3k2Unit(x, *, g, add, nested): C3k(g=g, add=add) if nested else Bottleneck(e=0.5, g=g, add=add)
  C3k2Attention(x, *, g, add): seq(Bottleneck(e=0.5, g=g, add=add), PSABlock())

  pools(x, *, k): each([x] * len(k), maxpool(k=k[i], s=1, p=k[i] // 2))

  SPP(x, *, c, k=(5, 9, 13)):
    cv1: CBR(c=x.c // 2)
    m: pools(k=k)
    cv2: CBR(cat(cv1, m), c=c)

  # YOLO26's is `linear`, with no activation before the pools, and adds its input.
  SPPF(x, *, c, k=5, n=3, linear=false, add=false):
    cv1: CBR(c=x.c // 2, act=identity) if linear else CBR(c=x.c // 2)
    pools: chain(n, maxpool(k=k, s=1, p=k // 2))
    cv2: CBR(cat(cv1, pools), c=c)
    out: x + cv2 if add and c == x.c else cv2

  # Attention among a map's pixels. `key` is the width of one head's queries and keys.
  PixelAttention(x, *, heads, key=x.c // heads // 2):
    qkv: reshape(CBR(c=2 * heads * key + x.c, act=identity), to=[heads, -1, x.h * x.w])
    parts as q, k, v: split(sizes=[key, key, x.c // heads], axis=2)
    # Scaling before the product keeps the scores within FP16's range.
    scores: softmax(matmul(permute(q * key ** -0.5, to=[0, 1, 3, 2]), k), axis=-1)
    mixed: reshape(matmul(v, scores, transpose=true), to=[x.c, x.h, x.w])
    pe: CBR(reshape(v, to=[x.c, x.h, x.w]), c=x.c, k=3, g=x.c, act=identity)
    proj: CBR(mixed + pe, c=x.c, act=identity)

  PSABlock(x, *, heads=max(x.c // 64, 1)):
    attn: x + PixelAttention(x, heads=heads)
    ffn: attn + seq(CBR(attn, c=2 * x.c), CBR(c=x.c, act=identity))

  C2PSA(x, *, n=1, e=0.5):
    cv1 as a, b: chunk(CBR(c=2 * int(x.c * e)), n=2)
    m: repeat(n, PSABlock())
    cv2: CBR(cat(a, m), c=x.c)
