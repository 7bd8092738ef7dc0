netdef: 1
define:
  Each(maps, *, c): each(maps, Conv(c=c, bias=true))
  Anchors(maps, *, classes): AnchorHead(maps, classes=classes, anchors=2)
  Bins(maps, *, classes):
    box: Each(maps, c=16)
    cls: Each(maps, c=classes)
    points: Each(maps, c=6)
    table: Param(shape=[1, 4, 1, 1])
    out: yolo_layer(box, cls, points, table, classes=classes, keypoints=[2, 3])
  Distances(maps, *, classes):
    box: each(maps, softplus(Conv(c=4)))
    cls: Each(maps, c=classes)
    turn: Each(maps, c=1)
    out: yolo_layer(box, cls, turn, head="distances", classes=classes, angle=true, direct=true)
  Grid(maps, *, classes):
    m: Each(maps, c=5 + classes)
    out: yolo_layer(m, head="grid", classes=classes)
  Logits(maps, *, classes): ClassifyHead(maps[1], classes=classes, c=8)
