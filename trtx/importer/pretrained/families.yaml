# The classes of transformers that trtx imports, as config.json's `architectures` names them. The first that
# matches applies. `adapter` is a subclass of adapters.Adapter, in a module of this package.
Dinov2Model: {task: embed, adapter: adapters.Dinov2}
CLIPModel: {task: embed, adapter: adapters.ClipTower}
CLIPVisionModelWithProjection: {task: embed, adapter: adapters.ClipTower}
CLIPVisionModel: {task: embed, adapter: adapters.Pooled}
DepthAnythingForDepthEstimation: {task: depth, adapter: adapters.DepthAnything}
SegformerForSemanticSegmentation: {task: semantic, adapter: adapters.Logits}
"*ForImageClassification": {task: classify, adapter: adapters.Classifier}
"*ForImageClassificationWithTeacher": {task: classify, adapter: adapters.Classifier}
DetrForObjectDetection: {task: detect, adapter: detectors.Detr}
RTDetrForObjectDetection: {task: detect, adapter: detectors.RtDetr}
RTDetrV2ForObjectDetection: {task: detect, adapter: detectors.RtDetr}
DFineForObjectDetection: {task: detect, adapter: detectors.DFine}
RfDetrForObjectDetection: {task: detect, adapter: detectors.RfDetr}
