# RT-DETR's decoder, with Ultralytics' names. `trtx import` writes the rest of such a model from its checkpoint.
netdef: 1
use: [blocks/detr]
define:
  # PyTorch's nn.MultiheadAttention, which holds its three projections in one matrix.
  PackedAttention(queries, keys, values, *, heads, c=queries.shape[-1]):
    in_proj_weight as w: chunk(Param(shape=[1, 3 * c, c]), n=3)
    in_proj_bias as b: chunk(Param(shape=[1, 1, 3 * c]), n=3, axis=2)
    parts as q, k, v: each([queries, keys, values], matmul(_, w[i], transpose=true) + b[i])
    out_proj: Linear(attention(q, k, v, heads=heads), c=c)

  DeformableLayer(x, positions, boxes, maps, *, heads, points, ffn):
    placed: x + positions
    self_attn: x + PackedAttention(placed, placed, x, heads=heads)
    norm1: LayerNorm()
    cross_attn: norm1 + DeformableAttention(norm1 + positions, boxes, maps, heads=heads, points=points)
    norm2: LayerNorm()
    linear1: relu(Linear(c=ffn))
    linear2: norm2 + Linear(linear1, c=x.shape[-1])
    norm3: LayerNorm()

  # One turn of the decoder: the queries look round their boxes, and then correct the boxes' logits.
  RefineBoxes(x, box_logits, maps, *, classes, heads, points, ffn):
    boxes.{i} as boxes: sigmoid(box_logits)
    query_pos_head as positions: MLP(boxes, c=x.shape[-1], n=2, wide=2 * x.shape[-1])
    decoder.layers.{i} as refined: DeformableLayer(x, positions, boxes, maps, heads=heads, points=points, ffn=ffn)
    dec_bbox_head.{i} as corrected: bounded(box_logits) + MLP(refined, c=4, n=3)
    dec_score_head.{i} as logits: Linear(refined, c=classes)   # only the last turn's is built
    out: "[refined, corrected, logits]"
