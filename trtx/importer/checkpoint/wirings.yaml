# What each class's forward() does with its children. docs/importing.md describes the notation.
# Widths, kernels and activations are not here: they come from each child in the checkpoint.
netdef: 1
ignore:
  - Detect.one2one_*
  - Detect.flow_model
  - Detect.cv4_sigma
  - Detect.dfl   # an Identity when reg_max is 1
  - Proto26.semseg
  - AIFI.dropout*
  - RTDETRDecoder.denoising_class_embed
  - RTDETRDecoder.dec_*_head   # this and the next are read by RefineBoxes
  - RTDETRDecoder.query_pos_head
  - AnchorDetect.anchor_grid   # a buffer up to v5.0
  - "*IDetect.anchor_grid"
  - FusedIDetect.i[am]   # fusing folds them into m, and leaves them there
  - "*IDetect.m2"   # this and the rest are auxiliary branches
  - DualDetect.cv[236]
  - DualDetect.dfl
  - DualDetect.proto
  - TripleDetect.cv[2-5]
  - TripleDetect.dfl
  - TripleDetect.dfl2
define:
  # Convolutions. Fusing removes their batch norms and their side branches.
  Conv(x):
    conv: conv()
    bn: bn() if has(bn) else none
    act: act()
  DWConv(x): Conv()
  Conv2(x):
    conv: conv()
    cv2: conv + cv2(x) if has(cv2) else none
    bn: bn() if has(bn) else none
    act: act()
  ConvTranspose(x):
    conv_transpose: conv_transpose()
    bn: bn() if has(bn) else none
    act: act()
  LightConv(x):
    conv1: conv1()
    conv2: conv2()
  RepConv(x):
    conv: conv() if has(conv) else none
    conv1: none if has(conv) else conv1()
    conv2 as both: none if has(conv) else conv1 + conv2(x)
    bn: both + bn(x) if has(bn) else none
    act: act()
  RepConvN(x): RepConv()
  RepConvV7(x):   # YOLOv7's RepConv
    rbr_reparam: rbr_reparam() if has(rbr_reparam) else none
    rbr_dense: none if has(rbr_reparam) else rbr_dense()
    rbr_1x1 as both: none if has(rbr_reparam) else rbr_dense + rbr_1x1(x)
    rbr_identity: both + rbr_identity(x) if has(rbr_identity) else none
    act: act()
  RepVGGDW(x):
    conv: conv()
    conv1: conv + conv1(x) if has(conv1) else none
    act: act()
  MixConv2d(x):
    m: each([x] * len(m), m())
    bn: bn(cat(m))
    act: act()
  GhostConv(x):
    cv1: cv1()
    cv2: cv2()
    out: cat(cv1, cv2)
  SCDown(x):
    cv1: cv1()
    cv2: cv2()
  AConv(x):
    cv1: cv1(avgpool(k=2, s=1))
  ADown(x):
    halves as a, b: chunk(avgpool(k=2, s=1), n=2)
    cv1: cv1(a)
    cv2: cv2(maxpool(b, k=3, s=2, p=1))
    out: cat(cv1, cv2)
  DownC(x):
    cv1: cv1()
    cv2: cv2()
    cv3: cv3(mp(x))
    out: cat(cv2, cv3)

  # YOLOv7's implicit knowledge: a learned offset or gain for each channel.
  ImplicitA(x):
    implicit: x + Param(shape=[1, x.c, 1, 1])
  ImplicitM(x):
    implicit: x * Param(shape=[1, x.c, 1, 1])

  # An activation with weights.
  FReLU(x):
    conv: conv()
    bn: maximum(x, bn())

  # Moving values.
  Focus(x):
    squares: shuffle(to=[x.c, x.h // 2, 2, x.w // 2, 2], second=[0, 5, 3, 1, 2, 4])
    conv: conv(reshape(to=[4 * x.c, x.h // 2, x.w // 2]))
  ReOrg(x):
    squares: shuffle(to=[x.c, x.h // 2, 2, x.w // 2, 2], second=[0, 5, 3, 1, 2, 4])
    out: reshape(to=[4 * x.c, x.h // 2, x.w // 2])
  Contract(x, *, gain):
    squares: shuffle(to=[x.c, x.h // gain, gain, x.w // gain, gain], second=[0, 3, 5, 1, 2, 4])
    out: reshape(to=[-1, x.h // gain, x.w // gain])
  Expand(x, *, gain):
    squares: shuffle(to=[gain, gain, -1, x.h, x.w], second=[0, 3, 4, 1, 5, 2])
    out: reshape(to=[-1, x.h * gain, x.w * gain])
  Index(items, *, index):
    out: items[index]
  Shortcut(items):
    out: items[0] + items[1]
  CBLinear(x, *, c2s):
    conv: split(conv(), sizes=c2s)
  CBFuse(items, *, idx):
    sums: repeat(len(items) - 1, (_ if i else items[-1]) + resize(items[i][idx[i]], to=items[-1].shape[2:]))

  # Residual blocks.
  Bottleneck(x, *, add):
    cv1: cv1()
    cv2: x + cv2() if add else cv2()
  CrossConv(x): Bottleneck()
  RepBottleneck(x): Bottleneck()
  RepNBottleneck(x): Bottleneck()
  CIB(x, *, add):
    cv1: x + cv1() if add else cv1()
  GhostBottleneck(x):
    conv: conv()
    shortcut: conv + shortcut(x)
  ResNetBlock(x):
    cv1: cv1()
    cv2: cv2()
    cv3: cv3()
    shortcut: relu(cv3 + shortcut(x))
  ResNetLayer(x):
    layer: layer()
  HGStem(x):
    stem1 as padded: pad(stem1(), bottom=1, right=1)
    stem2a: stem2a()
    stem2b: stem2b(pad(bottom=1, right=1))
    stem3: stem3(cat(pool(padded), stem2b))
    stem4: stem4()
  HGBlock(x, *, add):
    m: chain(len(m), m())
    sc: sc(cat(x, m))
    ec: x + ec() if add else ec()
  TorchVision(x, *, split=false):
    m: m()
  TorchVisionBasicBlock(x):
    conv1: conv1()
    bn1: relu(bn1())
    conv2: conv2()
    bn2: bn2()
    downsample: downsample(x) if has(downsample) else x
    out: relu(bn2 + downsample)
  TorchVisionBottleneck(x):
    conv1: conv1()
    bn1: relu(bn1())
    conv2: conv2()
    bn2: relu(bn2())
    conv3: conv3()
    bn3: bn3()
    downsample: downsample(x) if has(downsample) else x
    out: relu(bn3 + downsample)

  # Stages that keep a share of the channels apart.
  BottleneckCSP(x):
    cv1: cv1()
    m: m()
    cv3: cv3()
    cv2: cv2(x)
    bn: bn(cat(cv3, cv2))
    act: act()
    cv4: cv4()
  C1(x):
    cv1: cv1()
    m: cv1 + m()
  C2(x):
    cv1 as a, b: chunk(cv1(), n=2)
    m: m(a)
    cv2: cv2(cat(m, b))
  C2f(x):
    cv1 as a, b: chunk(cv1(), n=2)
    m: chain(len(m), m())
    cv2: cv2(cat(a, b, m))
  C3k2(x): C2f()
  C2fCIB(x): C2f()
  C2fPSA(x): C2f()
  C2f_v2(x):   # Torch-Pruning's, in which each half has a convolution of its own
    cv0: cv0()
    cv1: cv1(x)
    m: chain(len(m), m())
    cv2: cv2(cat(cv0, cv1, m))
  C3(x):
    cv1: cv1()
    m: m()
    cv2: cv2(x)
    cv3: cv3(cat(m, cv2))
  C3x(x): C3()
  C3k(x): C3()
  C3TR(x): C3()
  C3SPP(x): C3()
  C3Ghost(x): C3()
  RepCSP(x): C3()
  RepNCSP(x): C3()
  C3f(x):
    cv2: cv2()
    cv1: cv1(x)
    m: chain(len(m), m())
    cv3: cv3(cat(cv2, cv1, m))
  RepC3(x):
    cv1: cv1()
    m: m()
    cv2: cv2(x)
    cv3: cv3(m + cv2)
  RepNCSPELAN4(x):
    cv1 as a, b: chunk(cv1(), n=2)
    cv2: cv2()
    cv3: cv3()
    cv4: cv4(cat(a, b, cv2, cv3))
  ELAN1(x): RepNCSPELAN4()

  # Pools, and pyramids of them.
  MP(x):
    m: m()
  SP(x): MP()
  SPPCSPC(x):
    cv1: cv1()
    cv3: cv3()
    cv4: cv4()
    m: each([cv4] * len(m), m())
    cv5: cv5(cat(cv4, m))
    cv6: cv6()
    cv2: cv2(x)
    cv7: cv7(cat(cv6, cv2))
  SPP(x):
    cv1: cv1()
    m: each([cv1] * len(m), m())
    cv2: cv2(cat(cv1, m))
  SPPF(x, *, n=3, add=false):
    cv1: cv1()
    pools: chain(n, m())
    cv2: x + cv2(cat(cv1, pools)) if add else cv2(cat(cv1, pools))
  SPPELAN(x):
    cv1: cv1()
    cv2: cv2()
    cv3: cv3()
    cv4: cv4()
    cv5: cv5(cat(cv1, cv2, cv3, cv4))

  # Gates.
  ChannelAttention(x):
    fc: fc(pool())
    out: x * act()
  SpatialAttention(x):
    cv1: cv1(cat(mean(axes=[1], keep=true), max(axes=[1], keep=true)))
    out: x * act()
  CBAM(x):
    channel_attention: channel_attention()
    spatial_attention: spatial_attention()

  # Attention among pixels.
  Attention(x, *, num_heads, key_dim, head_dim, scale):
    qkv: reshape(qkv(), to=[num_heads, -1, x.h * x.w])
    parts as q, k, v: split(sizes=[key_dim, key_dim, head_dim], axis=2)
    scores: softmax(matmul(permute(q * scale, to=[0, 1, 3, 2]), k), axis=-1)
    mixed: reshape(matmul(v, scores, transpose=true), to=[x.c, x.h, x.w])
    pe: pe(reshape(v, to=[x.c, x.h, x.w]))
    proj: proj(mixed + pe)
  PSABlock(x, *, add):
    attn: x + attn() if add else attn()
    ffn: attn + ffn() if add else ffn()
  PSA(x):
    cv1 as a, b: chunk(cv1(), n=2)
    attn: b + attn()
    ffn: attn + ffn()
    cv2: cv2(cat(a, ffn))
  C2PSA(x):
    cv1 as a, b: chunk(cv1(), n=2)
    m: m()
    cv2: cv2(cat(a, m))
  AAttn(x, *, num_heads, head_dim, area):   # each run of pixels, of which there are `area`, attends to itself
    qkv: shuffle(qkv(), to=[num_heads, 3 * head_dim, area, x.h * x.w // area], second=[0, 1, 3, 4, 2])
    parts as q, k, v: chunk(n=3, axis=4)
    mixed: matmul(softmax(matmul(q * head_dim ** -0.5, k, transpose=true), axis=-1), v)
    image: shuffle(first=[0, 1, 4, 2, 3], to=[-1, x.h, x.w])
    pe: pe(shuffle(v, first=[0, 1, 4, 2, 3], to=[-1, x.h, x.w]))
    proj: proj(image + pe)
  ABlock(x):
    attn: x + attn()
    mlp: attn + mlp()
  A2C2f(x):
    cv1: cv1()
    m: chain(len(m), m())
    cv2: cv2(cat(cv1, m))
    gamma: x + cv2 * Param(shape=[1, x.c, 1, 1]) if has(gamma) else none

  # Transformers. Tokens are [batch, pixels, features] here, where PyTorch's have the batch second.
  TransformerBlock(x):
    conv: conv() if has(conv) else none
    tokens: permute(flatten(axis=2), to=[0, 2, 1])
    linear: tokens + linear()
    tr: tr()
    out: shuffle(first=[0, 2, 1], to=[-1, x.h, x.w])
  TransformerLayer(x):
    q: q()
    k: k(x)
    v: v(x)
    ma: x + ma(q, k, v)
    fc1: fc1()
    fc2: ma + fc2()
  AIFI(x, *, normalize_before=false):
    cells: shuffle(to=[x.c, -1], second=[0, 2, 1])
    placed: cells + sine_positions(size=[x.h, x.w], c=x.c)
    ma.in_proj_weight as w: chunk(Param(shape=[1, 3 * x.c, x.c]), n=3)
    ma.in_proj_bias as b: chunk(Param(shape=[1, 1, 3 * x.c]), n=3, axis=2)
    parts as q, k, v: each([placed, placed, cells], matmul(_, w[i], transpose=true) + b[i])
    ma.out_proj: cells + Linear(attention(q, k, v, heads=ma.num_heads), c=x.c)
    norm1: norm1()
    fc1: fc1()
    act: act()
    fc2: norm1 + fc2(act)
    norm2: norm2()
    out: shuffle(first=[0, 2, 1], to=[-1, x.h, x.w])
  MultiheadAttention(q, k, v, *, embed_dim, num_heads, batch_first=false, add_zero_attn=false):
    in_proj_weight as w: chunk(Param(shape=[1, 3 * embed_dim, embed_dim]), n=3)
    in_proj_bias as b: chunk(Param(shape=[1, 1, 3 * embed_dim]), n=3, axis=2)
    parts: each([q, k, v], matmul(_, w[i], transpose=true) + b[i])
    out_proj: out_proj(attention(parts[0], parts[1], parts[2], heads=num_heads))

  # Heads. A head's `proto` is written as a layer of its own, and `maps` are those of its main branch: see heads.py.
  AnchorDetect(maps, *, nc, na, nm=0):
    m: each(maps, m())
    anchors as sizes: Param(shape=[len(maps), na, 2])
    out: yolo_layer(m, sizes, classes=nc, masks=nm)
  AnchorSegment(maps): AnchorDetect()
  IDetect(maps, *, nc, na):
    ia: each(maps, ia())
    m: each(ia, m())
    im: each(m, im())
    anchors as sizes: Param(shape=[len(maps), na, 2])
    out: yolo_layer(im, sizes, classes=nc)
  IAuxDetect(maps): IDetect()
  FusedIDetect(maps, *, nc, na):
    m: each(maps, m())
    anchors as sizes: Param(shape=[len(maps), na, 2])
    out: yolo_layer(m, sizes, classes=nc)
  Detect(maps, *, nc, reg_max, nm=0, kpt_shape=none, ne=0, direct=reg_max == 1):
    cv2: each(maps, cv2())
    cv3: each(maps, cv3())
    cv4: each(maps, cv4()) if has(cv4) else none
    cv4_kpts: each(cv4, cv4_kpts()) if has(cv4_kpts) else none
    dfl: dfl() if reg_max > 1 else none
    out: >-
      yolo_layer(cv2, cv3, cv4_kpts if has(cv4_kpts) else cv4, dfl, head="dfl" if reg_max > 1 else "distances",
      classes=nc, masks=nm, keypoints=kpt_shape, angle=ne > 0, direct=direct)
  V10Detect(maps): Detect()
  Segment(maps): Detect()
  Segment26(maps): Detect()
  Pose(maps): Detect(direct=false)
  Pose26(maps): Detect(direct=true)
  OBB(maps): Detect(direct=false)
  OBB26(maps): Detect(direct=true)
  DDetect(maps): Detect()
  DSegment(maps): Detect()
  DualDetect(maps, *, nc, nm=0):
    cv4: each(maps, cv4())
    cv5: each(maps, cv5())
    cv7: each(maps, cv7()) if has(cv7) else none
    dfl2: dfl2()
    out: yolo_layer(cv4, cv5, cv7, dfl2, classes=nc, masks=nm)
  DualDDetect(maps): DualDetect()
  DualDSegment(maps): DualDetect()
  TripleDetect(maps, *, nc):
    cv6: each(maps, cv6())
    cv7: each(maps, cv7())
    dfl3: dfl3()
    out: yolo_layer(cv6, cv7, dfl3, classes=nc)
  TripleDDetect(maps): TripleDetect()
  RTDETRDecoder(maps, *, nc, nhead, num_queries, num_decoder_layers, n_points, d_ffn, learnt_init_query=false):
    input_proj: each(maps, input_proj())   # rtdetr.py checks the layers that shipped blocks stand for
    cells: cat(each(input_proj, tokens()))
    anchors as anchor_logits, usable: anchor_boxes(input_proj)
    enc_output: enc_output(cells * usable)
    enc_score_head as best: best_cells(enc_score_head(), min(num_queries, cells.c))
    chosen: gather(enc_output, best)
    enc_bbox_head as first_logits: gather(anchor_logits, best) + MLP(chosen, c=4, n=3)
    decoder as decoded, box_logits, logits: >-
      loop(num_decoder_layers, [chosen, first_logits],
      RefineBoxes(state[0], state[1], input_proj, classes=nc, heads=nhead, points=n_points, ffn=d_ffn))
    out: BestPairs(logits, sigmoid(box_logits))
  DFL(*, c1):
    conv.weight: Param(shape=[1, c1, 1, 1])
  Proto(x):
    cv1: cv1()
    upsample: upsample()
    cv2: cv2()
    cv3: cv3()
  Proto26(maps):
    feat_refine: each(maps[1:], feat_refine())
    sums: repeat(len(feat_refine), (_ if i else maps[0]) + resize(feat_refine[i], to=maps[0].shape[2:]))
    feat_fuse: feat_fuse()
    cv1: cv1()
    upsample: upsample()
    cv2: cv2()
    cv3: cv3()
  Classify(x):   # its softmax is part of the post-processing
    conv: conv()
    linear: linear(drop(flatten(pool())))
