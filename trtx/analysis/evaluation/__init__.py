"""An engine's accuracy on a labelled set of images: COCO mAP, or a classifier's top-1 and top-5."""

from trtx.analysis.evaluation.scoring import Score, evaluate

__all__ = ["Score", "evaluate"]
