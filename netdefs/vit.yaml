# The Vision Transformer, with timm's weight names. The weights suit only the size that they were trained at.
netdef: 1
params: {classes: 1000, size: 224, patch: 16, width: 768, heads: 12, depth: 12}
variants:
  vit_tiny_patch16_224: {width: 192, heads: 3}
  vit_small_patch16_224: {width: 384, heads: 6}
  vit_base_patch16_224: {}
  vit_base_patch32_224: {patch: 32}
fit: [classes]
defaults:
  LayerNorm: {eps: 1e-6}
define:
  SelfAttention(x):
    qkv as q, k, v: chunk(Linear(x, c=3 * width), n=3, axis=-1)
    proj: Linear(attention(q, k, v, heads=heads), c=width)
  Encoder(x):
    norm1: LayerNorm(x)
    attn: x + SelfAttention(norm1)
    norm2: LayerNorm(attn)
    mlp.fc1: gelu(Linear(c=4 * width))
    mlp.fc2 as mlp: Linear(c=width)
    out: attn + mlp
inputs:
  images: [3, size, size]
layers:
  # Each patch becomes one token, and the map [width, rows, columns] becomes [tokens, width].
  patch_embed.proj: Conv(images, c=width, k=patch, s=patch, p=0, bias=true)
  patches: shuffle(to=[width, -1], second=[0, 2, 1])
  # A learned class token goes in front, and each token gets its position's embedding.
  cls_token as tokens: cat(Param(shape=[1, 1, width]), patches)
  pos_embed: tokens + Param(shape=[1] + tokens.shape[1:])
  blocks: repeat(depth, Encoder())
  norm: LayerNorm()
  # The classifier reads the class token alone.
  head as logits: Linear(select(index=0), c=classes)
outputs: [logits]
