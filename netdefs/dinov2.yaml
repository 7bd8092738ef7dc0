# DINOv2, with the weight names of Hugging Face's checkpoints. It takes any size that the patch divides.
netdef: 1
params:
  size: 224
  patch: 14
  grid: 37        # patches along a side in training, each with a position embedding
  width: 768
  heads: 12
  depth: 12
  mlp_ratio: 4
  swiglu: false
  qkv_bias: true
  eps: 1e-6
variants:
  dinov2_small: {width: 384, heads: 6}
  dinov2_base: {}
  dinov2_large: {width: 1024, heads: 16, depth: 24}
  dinov2_giant: {width: 1536, heads: 24, depth: 40, swiglu: true}
ignore: [embeddings.mask_token]   # hides patches in training
defaults:
  LayerNorm: {eps: eps}
define:
  # A map [width, rows, columns] becomes [tokens, width].
  Tokens(x): shuffle(to=[width, -1], second=[0, 2, 1])
  # The class token's position embedding, and then the patches', resized from the training grid to x's.
  Positions(x, learnt):
    parts as first, rest: split(learnt, sizes=[1, grid * grid])
    square: shuffle(rest, first=[0, 2, 1], to=[width, grid, grid])
    resized: resize(to=[x.h, x.w], mode=bicubic)
    out: cat(first, Tokens(resized))
  Embeddings(x):
    patch_embeddings.projection as patches: Conv(c=width, k=patch, s=patch, p=0, bias=true)
    cls_token: Param(shape=[1, 1, width])
    tokens: cat(cls_token, Tokens(patches))
    position_embeddings as learnt: Param(shape=[1, 1 + grid * grid, width])
    positions: tokens + Positions(patches, learnt)
  SelfAttention(x):
    attention.query as q: Linear(x, c=width, bias=qkv_bias)
    attention.key as k: Linear(x, c=width, bias=qkv_bias)
    attention.value as v: Linear(x, c=width, bias=qkv_bias)
    output.dense: Linear(attention(q, k, v, heads=heads), c=width)
  Mlp(x, *, c):
    fc1: gelu(Linear(c=c))
    fc2: Linear(c=width)
  # Two thirds of Mlp's channels, rounded up to a multiple of 8, give it about as many weights.
  SwiGlu(x, *, c):
    weights_in as gate, value: chunk(Linear(c=2 * 8 * ceil((2 * c // 3) / 8)), n=2, axis=-1)
    weights_out: Linear(silu(gate) * value, c=width)
  LayerScale(x):
    lambda1: x * Param(shape=[width])
  Encoder(x, *, feed_forward):
    norm1: LayerNorm(x)
    attention as attended: SelfAttention(norm1)
    layer_scale1 as mixed: x + LayerScale(attended)
    norm2: LayerNorm(mixed)
    mlp: feed_forward(norm2, c=int(width * mlp_ratio))
    layer_scale2: mixed + LayerScale(mlp)
inputs:
  images: [3, size, size]
layers:
  embeddings: Embeddings(images)
  encoder.layer: repeat(depth, Encoder(feed_forward=SwiGlu if swiglu else Mlp))
  layernorm: LayerNorm()
  # The class token stands for the whole image.
  embedding: select(index=0)
outputs: [embedding]
