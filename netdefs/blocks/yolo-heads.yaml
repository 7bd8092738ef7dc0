# YOLO's heads, for any number of levels, finest first. blocks/yolo brings them in.
# Beside boxes and classes, a head can predict one extra: `masks` coefficients, an `angle`, or `keypoints`,
# given as [count, 2 or 3].
netdef: 1
define:
  # YOLOv3 and v5. Each anchor predicts a box, an objectness and the classes.
  AnchorHead(maps, *, classes, anchors=3, masks=0):
    m: each(maps, Conv(c=anchors * (5 + classes + masks), bias=true))
    anchors as sizes: Param(shape=[len(maps), anchors, 2])
    out: yolo_layer(m, sizes, classes=classes, masks=masks)

  # A branch turns one level's map into c predictions for each cell, through layers that are `wide` channels wide.
  Branch(x, *, wide, c): seq(CBR(c=wide, k=3), CBR(c=wide, k=3), Conv(c=c, bias=true))
  # A light branch has depthwise separable convolutions instead.
  LightStep(x, *, c): seq(CBR(c=x.c, k=3, g=x.c), CBR(c=c))
  LightBranch(x, *, wide, c): seq(LightStep(c=wide), LightStep(c=wide), Conv(c=c, bias=true))

  # Each of these has one branch for each level. To change a width, write `defaults: {BoxBranches: {wide: 96}}`.
  BoxBranches(maps, *, bins=1, wide=max(16, 4 * bins, maps[0].c // 4)): each(maps, Branch(wide=wide, c=4 * bins))
  ClassBranches(maps, *, classes, light=true, wide=max(maps[0].c, min(classes, 100))): >-
    each(maps, LightBranch(wide=wide, c=classes) if light else Branch(wide=wide, c=classes))
  ExtraBranches(maps, *, c, wide=max(maps[0].c // 4, c)): each(maps, Branch(wide=wide, c=c)) if c else []
  KeypointStems(maps, *, keypoints, wide=max(maps[0].c // 4, keypoints[0] * (keypoints[1] + 2))): >-
    each(maps, repeat(2, CBR(c=wide, k=3)))

  # YOLOv8, and with `light` YOLO11. Each cell predicts the classes, and for each side of its box a distribution
  # over `bins` distances.
  DflHead(maps, *, classes, bins=16, light=false, masks=0, keypoints=none, angle=false):
    cv2 as boxes: BoxBranches(maps, bins=bins)
    cv3 as scores: ClassBranches(maps, classes=classes, light=light)
    angle_or_masks: 1 if angle else masks
    cv4 as extras: ExtraBranches(maps, c=keypoints[0] * keypoints[1] if keypoints else angle_or_masks)
    dfl.conv.weight as distances: Param(shape=[1, bins, 1, 1])
    out: yolo_layer(boxes, scores, extras, distances, classes=classes, masks=masks, keypoints=keypoints, angle=angle)

  # YOLO26. Each cell predicts the classes and the four distances themselves. Keypoints take two steps:
  # cv4 is their stem, and cv4_kpts predicts them.
  DistanceHead(maps, *, classes, light=true, masks=0, keypoints=none, angle=false):
    cv2 as boxes: BoxBranches(maps)
    cv3 as scores: ClassBranches(maps, classes=classes, light=light)
    angle_or_masks: 1 if angle else masks
    cv4: KeypointStems(maps, keypoints=keypoints) if keypoints else ExtraBranches(maps, c=angle_or_masks)
    cv4_kpts as extras: each(cv4, Conv(c=keypoints[0] * keypoints[1], bias=true)) if keypoints else cv4
    out: >-
      yolo_layer(boxes, scores, extras, head="distances", direct=true,
      classes=classes, masks=masks, keypoints=keypoints, angle=angle)

  # YOLO26's second head, trained to find each object once, so that it needs no NMS.
  OneToOneHead(maps, *, classes, light=true, masks=0, keypoints=none, angle=false):
    one2one_cv2 as boxes: BoxBranches(maps)
    one2one_cv3 as scores: ClassBranches(maps, classes=classes, light=light)
    angle_or_masks: 1 if angle else masks
    one2one_cv4 as cv4: KeypointStems(maps, keypoints=keypoints) if keypoints else ExtraBranches(maps, c=angle_or_masks)
    one2one_cv4_kpts as extras: each(cv4, Conv(c=keypoints[0] * keypoints[1], bias=true)) if keypoints else cv4
    out: >-
      yolo_layer(boxes, scores, extras, head="distances", direct=true,
      classes=classes, masks=masks, keypoints=keypoints, angle=angle)

  # The masks' prototypes, at twice the size of the finest map. YOLOv5's upsampling is not `learned`.
  Proto(x, *, c, masks=32, learned=true):
    cv1: CBR(c=c, k=3)
    upsample: Deconv(c=c, k=2, s=2) if learned else upsample()
    cv2: CBR(c=c, k=3)
    cv3: CBR(c=masks)

  # YOLO26's prototypes start from the sum of all the levels.
  FusedProto(maps, *, c, masks=32):
    feat_refine: each(maps[1:], CBR(c=maps[0].c))
    finest: maps[0]
    sums: repeat(len(feat_refine), _ + upsample(feat_refine[i], scale=2 ** (i + 1)))
    feat_fuse: CBR(c=c, k=3)
    cv1: CBR(c=c, k=3)
    upsample: Deconv(c=c, k=2, s=2)
    cv2: CBR(c=c, k=3)
    cv3: CBR(c=masks)

  # The classifier's BN has PyTorch's own epsilon, even after YOLOv5's backbone, which does not.
  ClassifyHead(x, *, classes, c=1280, eps=1e-5):
    conv: CBR(c=c, eps=eps)
    linear: Linear(mean(axes=[2, 3]), c=classes)
