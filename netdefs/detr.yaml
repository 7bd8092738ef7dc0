# DETR, with the names of transformers' modules and a ResNet of timm's. It is given whole images, so no mask.
netdef: 1
use: [blocks/detr]
params:
  classes: 91                       # COCO's ids, of which 11 are unused
  size: 800
  depths: [3, 4, 6, 3]              # the backbone
  block: ResBottleneck
  width: 256
  encoder_depth: 6
  encoder_heads: 8
  encoder_ffn: 2048
  depth: 6                          # the decoder
  heads: 8
  ffn: 2048
  queries: 100
variants:
  detr_resnet50: {}
  detr_resnet101: {depths: [3, 4, 23, 3]}
fit: [classes]
define:
  Stage(x, *, c, n, s): repeat(n, block(c=c, s=s if i == 0 else 1))

  # `keys` are the image's tokens with their positions, and `slots` the learned positions of the queries.
  DecoderLayer(x, slots, keys, memory):
    placed: x + slots
    self_attn: x + Attention(placed, placed, x, heads=heads)
    self_attn_layer_norm as mixed: LayerNorm()
    encoder_attn: mixed + Attention(mixed + slots, keys, memory, heads=heads)
    encoder_attn_layer_norm as informed: LayerNorm()
    mlp: informed + FeedForward(informed, wide=ffn)
    final_layer_norm: LayerNorm()
inputs:
  images: [3, size, size]
layers:
  model.backbone.model.conv1: Conv(images, c=64, k=7, s=2)
  model.backbone.model.bn1: maxpool(relu(BN()), k=3, s=2, p=1)
  model.backbone.model: repeat(4, Stage(c=64 * 2 ** i, n=depths[i], s=2 if i else 1), name='layer', first=1)
  model.input_projection as features: Conv(c=width, bias=true)
  positions: sine_positions(size=[features.h, features.w], c=width, style='detr')
  cells: tokens(features)
  model.encoder.layers as memory: >-
    repeat(encoder_depth, EncoderLayer(_, positions, heads=encoder_heads, wide=encoder_ffn))
  keys: memory + positions
  model.query_position_embeddings.weight as slots: unsqueeze(Param(shape=[queries, width]), axis=0)
  # The queries start at zero, so all images share the first layer's self-attention.
  start: slots * 0
  model.decoder.layers: repeat(depth, DecoderLayer(_, slots, keys, memory))
  model.decoder.layernorm as decoded: LayerNorm()
  class_labels_classifier as logits: Linear(decoded, c=classes + 1)
  bbox_predictor as pred_boxes: sigmoid(MLP(decoded, c=4, n=3))
  results as boxes: BestClasses(logits, pred_boxes)
outputs: [boxes]
