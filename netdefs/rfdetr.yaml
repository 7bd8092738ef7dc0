# RF-DETR, with the names of transformers' modules: DINOv2 with attention in windows, and one map for the decoder.
netdef: 1
use: [blocks/detr]
params:
  classes: 91                       # COCO's ids, of which 11 are unused
  size: 560
  patch: 14                         # the backbone
  grid: 37                          # the patches along a side that have learned positions
  windows: 4                        # along a side
  vit_width: 384
  vit_heads: 6
  vit_ffn: 1536
  whole: [0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1]   # for each layer, whether it attends beyond its window
  taps: [2, 5, 8, 11]               # the layers, from 1, whose results the projector joins
  repeats: 3
  expansion: 0.5
  width: 256                        # the decoder
  depth: 3
  heads: 8
  sampling_heads: 16
  ffn: 2048
  queries: 300
  groups: 13                        # of queries, in training; inference uses the first
  points: 2
fit: [classes]
ignore: ["*.mask_token", "model.enc_out*.[1-9]*"]   # for training, as the other groups' heads are
define:
  # Gives [batch, window, token, feature]. Each window gets its own copy of the class token.
  Embeddings(x, *, rows=x.h // patch, columns=x.w // patch):
    patch_embeddings.projection as patches: Conv(c=vit_width, k=patch, s=patch, p=0, bias=true)
    position_embeddings as own, learned: split(Param(shape=[1, 1 + grid ** 2, vit_width]), sizes=[1, grid ** 2])
    positions: smooth_resize(shuffle(learned, first=[0, 2, 1], to=[-1, grid, grid]), to=[rows, columns])
    cut: reshape(tokens(patches + positions), to=[windows, columns // windows, windows, rows // windows, -1])
    by_window: shuffle(first=[0, 1, 3, 2, 4, 5], to=[windows ** 2, -1, vit_width])
    cls_token: expand(unsqueeze(Param(shape=[1, 1, vit_width]) + own, axis=1), axis=1, to=windows ** 2)
    out: cat(cls_token, by_window, axis=2)

  VitLayer(x, *, everywhere):
    norm1 as normal: >-
      view(LayerNorm(eps=1e-6), to=[x.shape[0], -1, vit_width] if everywhere else [-1, x.h, vit_width])
    attention: view(Attention(normal, normal, normal, heads=vit_heads), to=x.shape)
    layer_scale1.lambda1 as attended: x + attention * Param(shape=[vit_width])
    norm2: LayerNorm(eps=1e-6)
    mlp: FeedForward(wide=vit_ffn, act=gelu)
    layer_scale2.lambda1: attended + mlp * Param(shape=[vit_width])

  # Adds one layer's tokens to the maps, without the class tokens and with the windows put back.
  Tap(maps, x, *, rows, columns):
    layernorm: slice(LayerNorm(x, eps=1e-6), axis=2, start=1)
    cut.{i}: reshape(to=[windows, windows, rows // windows, columns // windows, -1])
    map.{i} as joined: shuffle(first=[0, 5, 1, 3, 2, 4], to=[-1, rows, columns])
    out: maps + [joined]

  Backbone(x, *, step=patch * windows):
    embeddings: Embeddings(require(x, that=x.h % step == 0 and x.w % step == 0))
    encoder.layer as layers: chain(len(whole), VitLayer(everywhere=whole[i]))
    maps: loop(len(taps), [], Tap(state, layers[taps[i] - 1], rows=x.h // patch, columns=x.w // patch))
    out: cat(maps)

  ConvNorm(x, *, c, k=1):
    conv: Conv(c=c, k=k)
    norm: silu(LayerNorm2d(eps=1e-5))
  Pair(x):
    conv1: ConvNorm(c=x.c, k=3)
    conv2: ConvNorm(c=x.c, k=3)
  Projector(x, *, half=int(width * expansion)):
    conv1: ConvNorm(c=2 * half)
    second: slice(start=half)
    bottlenecks: chain(repeats, Pair())
    conv2: ConvNorm(cat(conv1, bottlenecks), c=width)

  # Shifts each box by a share of its size, and scales it.
  Move(boxes, deltas):
    halves as centre, size: chunk(boxes, n=2, axis=2)
    parts as shift, growth: chunk(deltas, n=2, axis=2)
    out: cat(centre + shift * size, exp(growth) * size, axis=2)

  # Sines and cosines, in turn, of each box's y, x, width and height.
  Waves(boxes, *, n=width // 4):
    parts as x, y, w, h: chunk(boxes, n=4, axis=2)
    angles: reshape(cat(y, x, w, h, axis=2), to=[queries, 4, 1]) * (6.283185307 * 10000 ** (-arange(n=n) / n))
    out: flatten(cat(unsqueeze(sin(angles), axis=4), unsqueeze(cos(angles), axis=4), axis=4), axis=2)

  ResidualFeedForward(x):
    fc1: relu(Linear(c=ffn))
    fc2: x + Linear(fc1, c=x.shape[-1])

  DecoderLayer(x, positions, boxes, features):
    placed: x + positions
    self_attn: x + Attention(placed, placed, x, heads=heads)
    self_attn_layer_norm as mixed: LayerNorm()
    cross_attn: mixed + DeformableAttention(mixed + positions, boxes, [features], heads=sampling_heads, points=points)
    cross_attn_layer_norm as informed: LayerNorm()
    mlp: ResidualFeedForward(informed)
    layer_norm: LayerNorm()

  first_group(table): slice(table, stop=queries)
inputs:
  images: [3, size, size]
layers:
  model.backbone.backbone: Backbone(images)
  model.backbone.projector.projector_layer: Projector()
  model.backbone.projector.layer_norm as features: LayerNorm2d()
  # The cells that score best give the queries their boxes, in order.
  anchors as anchor_logits, usable: anchor_boxes([features])
  model.enc_output.0: Linear(tokens(features), c=width)
  model.enc_output_norm.0 as cells: LayerNorm()
  model.enc_out_class_embed.0 as cell_scores: >-
    max(Linear(cells, c=classes), axes=2, keep=true) + (usable - 1) * 10000
  best: unsqueeze(topk(squeeze(cell_scores, axis=2), k=queries)[1], axis=2)
  model.enc_out_bbox_embed.0 as deltas: MLP(gather(cells, best), c=4, n=3)
  proposals: Move(sigmoid(gather(anchor_logits, best)), deltas)
  model.reference_point_embed.weight as nudges: first_group(Param(shape=[1, groups * queries, 4]))
  references: Move(proposals, nudges)
  waves: Waves(references)
  model.decoder.ref_point_head as positions: MLP(waves, c=width, n=2, wide=width)
  model.query_feat.weight: first_group(Param(shape=[1, groups * queries, width]))
  model.decoder.layers: repeat(depth, DecoderLayer(_, positions, references, features))
  model.decoder.layernorm as decoded: LayerNorm()
  class_embed as logits: Linear(decoded, c=classes)
  bbox_embed: MLP(decoded, c=4, n=3)
  moved as pred_boxes: Move(references, bbox_embed)
  results as boxes: BestPairs(logits, pred_boxes)
outputs: [boxes]
