# RT-DETR and RT-DETRv2, which differ only in their training, with the names of transformers' modules.
netdef: 1
use: [blocks/rtdetr]
params:
  classes: 80
  size: 640
  stem: 64                          # the backbone, a ResNet-vd
  widths: [256, 512, 1024, 2048]
  depths: [3, 4, 6, 3]
  bottleneck: true
  encoder_width: 256
  encoder_depth: 1
  encoder_heads: 8
  encoder_ffn: 1024
  expansion: 1.0                    # of the blocks that mix two maps
  width: 256                        # the decoder
  depth: 6
  heads: 8
  ffn: 1024
  queries: 300
  points: 4                         # that each head reads on each map
  reach: 0.5
variants:
  rtdetr_r18vd: {widths: [64, 128, 256, 512], depths: [2, 2, 2, 2], bottleneck: false, expansion: 0.5, depth: 3}
  rtdetr_r34vd: {widths: [64, 128, 256, 512], bottleneck: false, expansion: 0.5, depth: 4}
  rtdetr_r50vd: {}
  rtdetr_r101vd: {depths: [3, 4, 23, 3], encoder_width: 384, encoder_ffn: 2048}
fit: [classes]
ignore:
  - "*denoising_class_embed.*"      # for training, as are the class heads of all but the last layer
  - "*class_embed.*"
  - "bbox_embed.*"                  # RT-DETRv2's second name for the decoder's
  - "*.n_points_scale"              # 1 / points
define:
  Stem(x):
    embedder: seq(BackboneConv(c=stem // 2, k=3, s=2), BackboneConv(c=stem // 2, k=3), BackboneConv(c=stem, k=3))
    pooler: maxpool(k=3, s=2, p=1)
  # The "vd" shortcut averages before it projects, where a stride would skip three cells of four.
  Shortcut(x, *, c, s): >-
    BackboneConv(c=c, act=identity) if s == 1
    else seq(avgpool(k=2, ceil=true, count_padding=false), BackboneConv(c=c, act=identity))
  Basic(x, *, c, s, first):
    layer: seq(BackboneConv(c=c, k=3, s=s), BackboneConv(c=c, k=3, act=identity))
    shortcut: Shortcut(x, c=c, s=s) if first else x
    out: relu(layer + shortcut)
  Bottleneck(x, *, c, s, first):
    layer: seq(BackboneConv(c=c // 4), BackboneConv(c=c // 4, k=3, s=s), BackboneConv(c=c, act=identity))
    shortcut: Shortcut(x, c=c, s=s) if x.c != c else x
    out: relu(layer + shortcut)
  Stage(x, *, c, n, s):
    block: Bottleneck if bottleneck else Basic
    layers: repeat(n, block(c=c, s=s if i == 0 else 1, first=i == 0))

  Fuse(x): CspRep(c=encoder_width, wide=int(encoder_width * expansion))
  Down(x): ConvNorm(c=x.c, k=3, s=2)

  DecoderLayer(x, positions, boxes, maps):
    placed: x + positions
    self_attn: x + Attention(placed, placed, x, heads=heads)
    self_attn_layer_norm as mixed: LayerNorm()
    encoder_attn: mixed + DeformableAttention(mixed + positions, boxes, maps, heads=heads, points=points, reach=reach)
    encoder_attn_layer_norm as informed: LayerNorm()
    mlp: informed + FeedForward(informed, wide=ffn)
    final_layer_norm: LayerNorm()

  # One turn of the decoder: the queries look round their boxes, and then correct the boxes' logits.
  Refine(x, box_logits, maps):
    decoder.boxes.{i} as boxes: sigmoid(box_logits)
    decoder.query_pos_head as positions: MLP(boxes, c=width, n=2, wide=2 * width)
    decoder.layers.{i} as refined: DecoderLayer(x, positions, boxes, maps)
    decoder.bbox_embed.{i} as corrected: bounded(box_logits) + MLP(refined, c=4, n=3)
    out: "[refined, corrected]"
inputs:
  images: [3, size, size]
prefix: model
layers:
  backbone.model.embedder: Stem(images)
  backbone.model.encoder.stages as stages: chain(4, Stage(c=widths[i], n=depths[i], s=2 if i else 1))
  encoder_input_proj: Projections(stages[1:], c=encoder_width)
  encoder: >-
    HybridEncoder(encoder_input_proj, n=encoder_depth, heads=encoder_heads, wide=encoder_ffn, fuse=Fuse, down=Down)
  decoder_input_proj as maps: Projections(encoder, c=width)
  # Each cell is scored, and the best become the queries, each with a first box.
  cells: each(maps, tokens())
  anchors as anchor_logits, usable: anchor_boxes(maps)
  enc_output: seq(Linear(cat(cells) * usable, c=width), LayerNorm())
  enc_score_head as best: best_cells(Linear(c=classes), queries)
  chosen: gather(enc_output, best)
  enc_bbox_head as first_logits: gather(anchor_logits, best) + MLP(chosen, c=4, n=3)
  turns as decoded, box_logits: loop(depth, [chosen, first_logits], Refine(state[0], state[1], maps))
  decoder.class_embed as logits: seq(Linear(decoded, c=classes), first=depth - 1)
  last_boxes as pred_boxes: sigmoid(box_logits)
  results as boxes: BestPairs(logits, pred_boxes)
outputs: [boxes]
