netdef: 1
extends: heads.yaml
layers:
  4 as found: AnchorHead([fine, coarse], classes=classes, anchors=1, masks=3)
  5 as protos: sin(40 * Conv(upsample(fine), c=3, bias=true))   # of both signs, so that masks have edges
outputs: [found, protos]
