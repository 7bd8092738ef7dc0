# The parts that detection transformers share, with the names that transformers gives them.
# Tokens and queries are [batch, count, features]. A box is its centre and size, as shares of the image.
netdef: 1
define:
  tokens(x): shuffle(x, to=[x.c, -1], second=[0, 2, 1])
  as_map(x, like): shuffle(x, first=[0, 2, 1], to=[-1, like.h, like.w])

  # n linear layers, with an activation between each two.
  MLP(x, *, c, n, wide=x.shape[-1], act=relu):
    layers: repeat(n, act(Linear(c=wide)) if i < n - 1 else Linear(c=c))

  FeedForward(x, *, wide, act=relu):
    fc1: act(Linear(c=wide))
    fc2: Linear(c=x.shape[-1])

  # Callers add positions to the queries and the keys, and not to the values.
  Attention(queries, keys, values, *, heads):
    q_proj: Linear(queries, c=queries.shape[-1])
    k_proj: Linear(keys, c=queries.shape[-1])
    v_proj: Linear(values, c=queries.shape[-1])
    o_proj: Linear(attention(q_proj, k_proj, v_proj, heads=heads), c=queries.shape[-1])

  EncoderLayer(x, positions, *, heads, wide, act=relu, feed=FeedForward):
    placed: x + positions
    self_attn: x + Attention(placed, placed, x, heads=heads)
    self_attn_layer_norm as attended: LayerNorm()
    mlp: attended + feed(attended, wide=wide, act=act)
    final_layer_norm: LayerNorm()

  # Gives the indices, as [batch, k, 1], of the cells whose best class scores highest.
  best_cells(logits, k): unsqueeze(topk(max(logits, axes=2), k=k)[1], axis=2)

  # Upstream goes from a box back to its logits through an epsilon of 1e-5, which bounds them by ln(1e5).
  bounded(logits): clamp(logits, min=-11.512925, max=11.512925)

  # Where a query looks: offsets of [batch, queries, heads, points, 2], in units of its box's size.
  around(boxes, offsets): >-
    reshape(slice(boxes, axis=2, stop=2), to=[boxes.c, 1, 1, 2])
    + offsets * reshape(slice(boxes, axis=2, start=2), to=[boxes.c, 1, 1, 2])

  # Multi-scale deformable attention: each head of each query reads a few points of each map, near its box.
  DeformableAttention(x, boxes, maps, *, heads, points, reach=0.5):
    samples: len(maps) * points
    values: loop(len(maps), maps, ProjectMap(state, i))
    sampling_offsets as offsets: reshape(Linear(x, c=heads * samples * 2), to=[x.c, heads, samples, 2])
    attention_weights: reshape(Linear(x, c=heads * samples), to=[x.c, heads, samples])
    weights: softmax(attention_weights, axis=-1)
    positions: around(boxes, offsets * (reach / points))
    output_proj: Linear(deformable_attention(values, positions, weights, points=points), c=x.shape[-1])

  # One linear layer serves all the maps. As a convolution it needs no change of layout.
  ProjectMap(maps, i):
    value_proj: Conv(maps[i], c=maps[i].c, bias=true)
    out: maps[:i] + [value_proj] + maps[i + 1:]

  # Rows of x1, y1, x2, y2, score and class, in the image's pixels.
  Rows(boxes, scores, classes):
    halves as centre, size: chunk(boxes, n=2, axis=2)
    corners: in_pixels(cat(centre - size / 2, centre + size / 2, axis=2))
    out: cat(corners, scores, cast(classes, to=float), axis=2)

  # The k best pairs of a query and a class. Each class has a sigmoid, so one box can be given two classes.
  BestPairs(logits, boxes, *, k=logits.c):
    best as highest, places: topk(reshape(logits, to=[-1]), k=k)
    scores: sigmoid(highest)
    pairs as queries, classes: unravel(places, shape=logits.shape[1:])
    chosen: gather(boxes, unsqueeze(queries, axis=2))
    out: Rows(chosen, unsqueeze(scores, axis=2), unsqueeze(classes, axis=2))

  # Each query's best class. The classes share a softmax, whose last entry means no object.
  BestClasses(logits, boxes):
    best as scores, classes: topk(slice(softmax(logits, axis=2), axis=2, stop=-1), k=1, axis=2)
    out: Rows(boxes, scores, classes)
