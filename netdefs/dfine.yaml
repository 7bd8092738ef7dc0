# D-FINE, with the names of transformers' modules. It is RT-DETR with an HGNetV2 backbone, and a decoder that
# refines, for each side of a box, a distribution over how far that side should move.
netdef: 1
use: [blocks/rtdetr]
params:
  classes: 80
  size: 640
  stem: [32, 48]                    # the backbone; each list below has a value for each stage
  middles: [48, 96, 192, 384]
  widths: [128, 512, 1024, 2048]
  blocks: [1, 1, 3, 1]
  convs: [6, 6, 6, 6]               # in each block
  affine: false                     # whether a learned scale and bias follow each activation
  encoder_width: 256
  encoder_depth: 1
  encoder_heads: 8
  encoder_ffn: 1024
  expansion: 1.0                    # of the blocks that mix two maps
  repeats: 3
  width: 256                        # the decoder
  depth: 6
  heads: 8
  ffn: 1024
  queries: 300
  points: [3, 6, 3]                 # that each head reads, for each map; the maps are the last stages'
  reach: 0.5
  bins: 32
variants:
  dfine_n: {
    stem: [16, 16], middles: [16, 32, 64, 128], widths: [64, 256, 512, 1024], blocks: [1, 1, 2, 1],
    convs: [3, 3, 3, 3], affine: true, encoder_width: 128, encoder_ffn: 512, expansion: 0.34, repeats: 2,
    width: 128, depth: 3, ffn: 512, points: [6, 6]}
  dfine_s: {
    stem: [16, 16], middles: [16, 32, 64, 128], widths: [64, 256, 512, 1024], blocks: [1, 1, 2, 1],
    convs: [3, 3, 3, 3], affine: true, expansion: 0.5, repeats: 1, depth: 3}
  dfine_m: {
    stem: [24, 32], middles: [32, 64, 128, 256], widths: [96, 384, 768, 1536], convs: [4, 4, 4, 4],
    affine: true, repeats: 2, depth: 4}
  dfine_l: {}
  dfine_x: {stem: [32, 64], middles: [64, 128, 256, 512], blocks: [1, 2, 5, 2], encoder_width: 384, encoder_ffn: 2048}
fit: [classes]
ignore:
  - "*denoising_class_embed.*"      # for training, as are the scores of all but the last layer
  - "*class_embed.*"
  - "*.lqe_layers.*"
  - "bbox_embed.*"                  # a second name for the decoder's
define:
  Affine(x):
    scale: x * Param(shape=[1])
    bias: scale + Param(shape=[1])
  HgConv(x, *, c, k=1, s=1, g=1):
    convolution: Conv(c=c, k=k, s=s, p=(k - 1) // 2, g=g)
    normalization: relu(BN())
    lab: Affine() if affine else normalization
  LightConv(x, *, c):
    conv1: BackboneConv(c=c, act=identity)
    conv2: HgConv(c=c, k=5, g=c)
  Stem(x):
    stem1: pad(HgConv(c=stem[0], k=3, s=2), bottom=1, right=1)
    stem2a: pad(HgConv(c=stem[0] // 2, k=2), bottom=1, right=1)
    stem2b: HgConv(c=stem[0], k=2)
    stem3: HgConv(cat(maxpool(stem1, k=2, s=1), stem2b), c=stem[0], k=3, s=2)
    stem4: HgConv(c=stem[1])
  HgBlock(x, *, stage, add):
    layers: chain(convs[stage], HgConv(c=middles[stage], k=3) if stage < 2 else LightConv(c=middles[stage]))
    aggregation: seq(HgConv(cat(x, layers), c=widths[stage] // 2), HgConv(c=widths[stage]))
    out: x + aggregation if add else aggregation
  Stage(x, *, stage, n):
    downsample: BackboneConv(c=x.c, k=3, s=2, g=x.c, act=identity) if stage else x
    blocks: repeat(n, HgBlock(stage=stage, add=i > 0))

  Elan(x, *, wide=round(expansion * encoder_width // 2)):
    conv1: ConvNorm(c=2 * encoder_width)
    csp_rep1: CspRep(slice(start=encoder_width), c=wide, n=repeats)
    conv2: ConvNorm(c=wide, k=3)
    csp_rep2: CspRep(c=wide, n=repeats)
    conv3: ConvNorm(c=wide, k=3)
    conv4: ConvNorm(cat(conv1, conv2, conv3), c=encoder_width)
  Down(x):
    conv1: ConvNorm(c=x.c, act=identity)
    conv2: ConvNorm(c=x.c, k=3, s=2, g=x.c, act=identity)
  Feed(x, *, wide, act=relu): MLP(c=x.shape[-1], n=2, wide=wide, act=act)

  # Deformable attention with no linear layers round it. Each point has its own scale, 1 / its map's points.
  Sample(x, boxes, maps, *, samples=sum(points)):
    sampling_offsets as offsets: reshape(Linear(x, c=heads * samples * 2), to=[x.c, heads, samples, 2])
    attention_weights: reshape(Linear(x, c=heads * samples), to=[x.c, heads, samples])
    weights: softmax(attention_weights, axis=-1)
    num_points_scale as scales: unsqueeze(Param(shape=[samples]), axis=1) * reach
    out: deformable_attention(maps, around(boxes, offsets * scales), weights, points=points)
  # A learned blend, in the place of a sum.
  Gate(a, b):
    gate as keep, take: chunk(sigmoid(Linear(cat(a, b, axis=2), c=2 * width)), n=2, axis=2)
    norm: LayerNorm(keep * a + take * b)
  DecoderLayer(x, positions, boxes, maps):
    placed: x + positions
    self_attn: x + Attention(placed, placed, x, heads=heads)
    self_attn_layer_norm as mixed: LayerNorm()
    encoder_attn: Sample(mixed + positions, boxes, maps)
    gateway: Gate(mixed, encoder_attn)
    mlp: gateway + Feed(gateway, wide=ffn)
    final_layer_norm: LayerNorm()

  # How far each bin moves a side, as a share of the box's size. The steps are finest near 0.
  Moves(up, scale, *, n=bins // 2):
    bound: abs(up * scale)
    inwards: 1 - (bound + 1) ** (1 - arange(n=n - 1) / (n - 1))
    outwards: (bound + 1) ** (arange(n=n) / (n - 1)) - 1
    out: cat(-2 * bound, inwards, outwards, 2 * bound, axis=0) / abs(scale)
  by_side(corners): softmax(reshape(corners, to=[corners.c, 4, bins + 1]), axis=-1)
  # Moves each side of the boxes by the mean of its distribution.
  Move(boxes, corners, moves):
    sides as back, forth: chunk(sum(by_side(corners) * moves, axes=3), n=2, axis=2)
    halves as centre, size: chunk(boxes, n=2, axis=2)
    out: cat(centre + (forth - back) * size / 2, (1 + forth + back) * size, axis=2)

  # One turn of the decoder. The first finds the boxes that all turns move, and each later one adds to the
  # logits of the distributions.
  Refine(state, first, maps, moves, first_logits):
    inputs as x, boxes, base, before: state
    decoder.query_pos_head as positions: clamp(MLP(boxes, c=width, n=2, wide=2 * width), min=-10, max=10)
    decoder.layers.{i} as refined: DecoderLayer(x, positions, boxes, maps)
    decoder.pre_bbox_head as anchors: sigmoid(bounded(first_logits) + MLP(refined, c=4, n=3)) if first else base
    decoder.bbox_embed.{i} as change: MLP(refined if first else refined + x, c=4 * (bins + 1), n=3)
    decoder.corners.{i} as corners: change if first else change + before
    decoder.boxes.{i} as moved: Move(anchors, corners, moves)
    out: "[refined, moved, anchors, corners]"

  # The sharper a box's distributions, the more its scores are raised.
  Quality(corners):
    peaks: topk(by_side(corners), k=4, axis=3)[0]
    reg_conf: MLP(flatten(cat(peaks, mean(peaks, axes=3, keep=true), axis=3), axis=2), c=1, n=2, wide=64)
inputs:
  images: [3, size, size]
prefix: model
layers:
  backbone.model.embedder: Stem(images)
  backbone.model.encoder.stages as stages: chain(4, Stage(stage=i, n=blocks[i]))
  encoder_input_proj: Projections(stages[-len(points):], c=encoder_width)
  encoder: >-
    HybridEncoder(encoder_input_proj, n=encoder_depth, heads=encoder_heads, wide=encoder_ffn,
    fuse=Elan, down=Down, lateral=identity, feed=Feed)
  decoder_input_proj as maps: encoder if width == encoder_width else Projections(encoder, c=width)
  # Each cell is scored, and the best become the queries, each with a first box.
  cells: each(maps, tokens())
  anchors as anchor_logits, usable: anchor_boxes(maps)
  enc_output: seq(Linear(cat(cells) * usable, c=width), LayerNorm())
  enc_score_head as best: best_cells(Linear(c=classes), queries)
  chosen: gather(enc_output, best)
  enc_bbox_head as first_logits: gather(anchor_logits, best) + MLP(chosen, c=4, n=3)
  decoder.up as up: Param(shape=[1])
  decoder.reg_scale as scale: Param(shape=[1])
  moves: Moves(up, scale)
  turns as decoded, pred_boxes, _anchors, corners: >-
    loop(depth, [chosen, sigmoid(first_logits), none, none], Refine(state, i == 0, maps, moves, first_logits))
  decoder.class_embed as scores: seq(Linear(decoded, c=classes), first=depth - 1)
  decoder.lqe_layers as logits: scores + seq(Quality(corners), first=depth - 1)
  results as boxes: BestPairs(logits, pred_boxes)
outputs: [boxes]
