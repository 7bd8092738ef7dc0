# RT-DETR's hybrid encoder, which D-FINE shares. Maps are listed finest first.
netdef: 1
use: [blocks/detr]
define:
  # The convolutions of transformers' backbones, and of its encoders.
  BackboneConv(x, *, c, k=1, s=1, g=1, act=relu):
    convolution: Conv(c=c, k=k, s=s, p=(k - 1) // 2, g=g)
    normalization: act(BN())
  ConvNorm(x, *, c, k=1, s=1, g=1, act=silu):
    conv: Conv(c=c, k=k, s=s, g=g)
    norm: act(BN())
  Projections(maps, *, c): each(maps, seq(Conv(c=c), BN()))

  RepVgg(x):
    conv1: ConvNorm(x, c=x.c, k=3, act=identity)
    conv2: ConvNorm(x, c=x.c, act=identity)
    out: silu(conv1 + conv2)

  CspRep(x, *, c, wide=c, n=3):
    conv1: ConvNorm(x, c=wide)
    bottlenecks: repeat(n, RepVgg())
    conv2: ConvNorm(x, c=wide)
    merged: bottlenecks + conv2
    conv3: merged if wide == c else ConvNorm(merged, c=c)

  # Attention among the cells of one map.
  AIFI(x, *, n, heads, wide, feed):
    positions: sine_positions(size=[x.h, x.w], c=x.c)
    cells: tokens(x)
    layers: repeat(n, EncoderLayer(_, positions, heads=heads, wide=wide, act=gelu, feed=feed))
    out: as_map(layers, x)

  # Each turn mixes map n into the finer one below it.
  TopDown(maps, n, *, fuse, act):
    lateral_convs.{i} as top: ConvNorm(maps[n], c=maps[n].c, act=act)
    fpn_blocks.{i} as mixed: fuse(cat(upsample(top), maps[n - 1]))
    out: maps[:n - 1] + [mixed, top] + maps[n + 1:]

  # Each turn mixes map n into the coarser one above it.
  BottomUp(maps, n, *, fuse, down):
    downsample_convs.{i} as smaller: down(maps[n])
    pan_blocks.{i} as mixed: fuse(cat(smaller, maps[n + 1]))
    out: maps[:n + 1] + [mixed] + maps[n + 2:]

  HybridEncoder(maps, *, n, heads, wide, fuse, down, lateral=silu, feed=FeedForward):
    aifi.0 as coarsest: AIFI(maps[-1], n=n, heads=heads, wide=wide, feed=feed)
    top_down: >-
      loop(len(maps) - 1, maps[:-1] + [coarsest], TopDown(state, len(maps) - 1 - i, fuse=fuse, act=lateral))
    bottom_up: loop(len(maps) - 1, top_down, BottomUp(state, i, fuse=fuse, down=down))
