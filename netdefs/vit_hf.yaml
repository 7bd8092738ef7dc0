# The Vision Transformer, with the weight names of Hugging Face's ViTForImageClassification checkpoints.
netdef: 1
params: {classes: 1000, size: 224, patch: 16, width: 768, heads: 12, depth: 12}
fit: [classes]
defaults:
  LayerNorm: {eps: 1e-12}
define:
  SelfAttention(x):
    attention.query as q: Linear(x, c=width)
    attention.key as k: Linear(x, c=width)
    attention.value as v: Linear(x, c=width)
    output.dense: Linear(attention(q, k, v, heads=heads), c=width)
  Encoder(x):
    layernorm_before: LayerNorm(x)
    attention: x + SelfAttention(layernorm_before)
    layernorm_after: LayerNorm(attention)
    intermediate.dense: gelu(Linear(c=4 * width))
    output.dense as mlp: Linear(c=width)
    out: attention + mlp
inputs:
  images: [3, size, size]
layers:
  # Each patch becomes one token, and the map [width, rows, columns] becomes [tokens, width].
  vit.embeddings.patch_embeddings.projection: Conv(images, c=width, k=patch, s=patch, p=0, bias=true)
  patches: shuffle(to=[width, -1], second=[0, 2, 1])
  # A learned class token goes in front, and each token gets its position's embedding.
  vit.embeddings.cls_token as tokens: cat(Param(shape=[1, 1, width]), patches)
  vit.embeddings.position_embeddings: tokens + Param(shape=[1] + tokens.shape[1:])
  vit.encoder.layer: repeat(depth, Encoder())
  vit.layernorm: LayerNorm()
  # The classifier reads the class token alone.
  classifier as logits: Linear(select(index=0), c=classes)
outputs: [logits]
