"""Reads the head of Ultralytics' RT-DETR, whose layers a shipped block computes and no wiring visits."""

from trtx.errors import TrtxError
from trtx.importer.checkpoint.modules import check_unpatched, known_as, known_name, walk
from trtx.importer.output import block_name, printable
from trtx.weights.checkpoint import Record

BLOCKS = "blocks/rtdetr-ultralytics"
SETTINGS = {"preprocess": {"resize": "stretch"}, "postprocess": {"iou": 1}}

_UPSTREAM = ("DeformableTransformerDecoder", "DeformableTransformerDecoderLayer", "MSDeformAttn", "MLP")
_TORCH = (
    "ModuleList", "Linear", "NonDynamicallyQuantizableLinear", "MultiheadAttention", "LayerNorm", "ReLU",
    "Dropout", "Identity",
)  # fmt: skip
_IN_BLOCKS = ("decoder", "query_pos_head", "enc_bbox_head", "dec_bbox_head", "dec_score_head")


def is_head(module: Record) -> bool:
    return known_as(module) == "RTDETRDecoder"


def prepare(head: Record, path: str) -> None:
    """Refuse a head that was changed, and give it the attributes of its layers that its wiring reads."""
    for module in (inner for name in _IN_BLOCKS for inner in walk(head.children[name])):
        check_unpatched(module, f"a layer of {path}")
        is_torch = module.class_name.startswith("torch.nn.") and block_name(module.class_name) in _TORCH
        if not is_torch and known_name(module.class_name) not in _UPSTREAM:
            raise TrtxError(
                f"{path} holds a {printable(module.class_name)}, which upstream's RTDETRDecoder does not",
                "export the model to ONNX, and build that file",
            )
    decoder = head.children["decoder"]
    layers = [*decoder.children["layers"].children.values()]
    if decoder.attributes["eval_idx"] != len(layers) - 1:
        raise TrtxError(
            f"{path} stops before its last layer", "set its decoder's eval_idx to the last, and save it again"
        )
    head.attributes["n_points"] = layers[0].children["cross_attn"].attributes["n_points"]
    head.attributes["d_ffn"] = layers[0].children["linear1"].attributes["out_features"]
