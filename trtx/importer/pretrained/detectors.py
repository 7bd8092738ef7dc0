"""Fits the shipped netdefs to transformers' detectors, which need no NMS."""

from typing import Any

import torch

from trtx.errors import TrtxError
from trtx.importer.pretrained.adapters import Adapter, Outputs
from trtx.importer.pretrained.loaded import Shipped

_RESNETS = {
    "resnet18": ("ResBlock", [2, 2, 2, 2]),
    "resnet34": ("ResBlock", [3, 4, 6, 3]),
    "resnet50": ("ResBottleneck", [3, 4, 6, 3]),
    "resnet101": ("ResBottleneck", [3, 4, 23, 3]),
}
_HYBRID = {
    "encoder_activation_function": "gelu", "activation_function": "silu", "decoder_method": "default",
    "decoder_activation_function": "relu", "normalize_before": False, "learn_initial_query": False,
    "positional_encoding_temperature": 10000, "layer_norm_eps": 1e-5, "batch_norm_eps": 1e-5,
    "eval_size": None, "use_focal_loss": True, "backbone_config.hidden_act": "relu",
}  # fmt: skip


class _Detector(Adapter):
    sdpa = False  # their backbones refuse it

    def run(self, images: torch.Tensor) -> Outputs:
        found = self.model.forward(images)
        return {"logits": found.logits, "pred_boxes": found.pred_boxes}

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels(), "postprocess": {"iou": 1}}

    def _require(self, netdef: str, needed: dict[str, Any]) -> None:
        """Refuse, in one error, every setting of the config that the netdef has no param for."""
        differences = []
        for key, wanted in needed.items():
            found = self.model.config
            for part in key.split("."):
                found = getattr(found, part, wanted)
            if (list(found) if isinstance(found, tuple) else found) != wanted:
                differences.append(f"its {key} is {found!r}, and the netdef has {wanted!r}")
        if differences:
            raise TrtxError(
                f"differs from the netdef {netdef}", *differences, "export it to ONNX, and build that file"
            )

    def _shipped(self, netdef: str, **params: Any) -> Shipped:
        config = self.model.config
        shared = {"classes": config.num_labels, "width": config.d_model, "depth": config.decoder_layers}
        shared |= {"ffn": config.decoder_ffn_dim, "queries": config.num_queries}
        return Shipped(netdef, shared | params, self.model.state_dict())


class Detr(_Detector):
    def shipped(self) -> Shipped:
        config = self.model.config
        name = str(getattr(config.backbone_config, "backbone", None)).partition(".")[0]
        needed = {"position_embedding_type": "sine", "activation_function": "relu", "dilation": False}
        needed |= {"backbone_config.model_type": "timm_backbone"}
        if name not in _RESNETS:
            needed["backbone_config.backbone"] = "resnet50"
        self._require("detr", needed)
        block, depths = _RESNETS[name]
        return self._shipped(
            "detr", block=block, depths=depths, heads=config.decoder_attention_heads,
            encoder_depth=config.encoder_layers, encoder_heads=config.encoder_attention_heads,
            encoder_ffn=config.encoder_ffn_dim,
        )  # fmt: skip


class _Hybrid(_Detector):
    """A model with RT-DETR's encoder."""

    normalised = False

    def _hybrid(self, netdef: str, levels: int, needed: dict[str, Any], **params: Any) -> Shipped:
        config = self.model.config
        needed = needed | {"num_feature_levels": levels, "encode_proj_layers": [levels - 1]}
        self._require(netdef, _HYBRID | needed | {"backbone_config.out_indices": [1, 2, 3, 4][-levels:]})
        return self._shipped(
            netdef, encoder_width=config.encoder_hidden_dim, encoder_depth=config.encoder_layers,
            encoder_heads=config.encoder_attention_heads, encoder_ffn=config.encoder_ffn_dim,
            expansion=config.hidden_expansion, heads=config.decoder_attention_heads,
            reach=getattr(config, "decoder_offset_scale", 0.5), **params,
        )  # fmt: skip


class RtDetr(_Hybrid):
    def shipped(self) -> Shipped:
        config, backbone = self.model.config, self.model.config.backbone_config
        self._require("rtdetr", {"backbone_config.model_type": "rt_detr_resnet"})
        needed = {f"backbone_config.downsample_in_{place}": False for place in ("first_stage", "bottleneck")}
        return self._hybrid(
            "rtdetr", 3, needed, stem=backbone.embedding_size, widths=list(backbone.hidden_sizes),
            depths=list(backbone.depths), bottleneck=backbone.layer_type == "bottleneck",
            points=config.decoder_n_points,
        )  # fmt: skip


class DFine(_Hybrid):
    def shipped(self) -> Shipped:
        config, backbone = self.model.config, self.model.config.backbone_config
        self._require("dfine", {"backbone_config.model_type": "hgnet_v2"})
        needed = {
            "top_prob_values": 4, "lqe_hidden_dim": 64, "lqe_layers": 2,
            "backbone_config.stem_strides": [2, 1, 1, 2, 1],
            "backbone_config.stage_kernel_size": [3, 3, 5, 5],
            "backbone_config.stage_downsample": [False, True, True, True],
            "backbone_config.stage_light_block": [False, False, True, True],
        }  # fmt: skip
        if config.eval_idx != config.decoder_layers - 1:
            needed["eval_idx"] = -1
        levels, points = len(backbone.out_indices), config.decoder_n_points
        return self._hybrid(
            "dfine", levels, needed, stem=list(backbone.stem_channels[1:]),
            middles=list(backbone.stage_mid_channels), widths=list(backbone.stage_out_channels),
            blocks=list(backbone.stage_num_blocks), convs=list(backbone.stage_numb_of_layers),
            affine=backbone.use_learnable_affine_block, repeats=round(3 * config.depth_mult),
            points=[points] * levels if isinstance(points, int) else list(points), bins=config.max_num_bins,
        )  # fmt: skip


class RfDetr(_Detector):
    def shipped(self) -> Shipped:
        config, backbone = self.model.config, self.model.config.backbone_config
        inner = {"hidden_act": "gelu", "layer_norm_eps": 1e-6, "use_swiglu_ffn": False, "qkv_bias": True}
        needed: dict[str, Any] = {f"backbone_config.{key}": value for key, value in inner.items()}
        needed |= {"activation_function": "silu", "decoder_activation_function": "relu"}
        self._require("rfdetr", needed | {"layer_norm_eps": 1e-5, "attention_bias": True})
        whole = [int(n not in backbone.window_block_indexes) for n in range(backbone.num_hidden_layers)]
        return self._shipped(
            "rfdetr", patch=backbone.patch_size, grid=backbone.image_size // backbone.patch_size,
            windows=backbone.num_windows, whole=whole, taps=list(backbone.out_indices),
            vit_width=backbone.hidden_size, vit_heads=backbone.num_attention_heads,
            vit_ffn=int(backbone.hidden_size * backbone.mlp_ratio),
            repeats=config.c2f_num_blocks, expansion=config.hidden_expansion, groups=config.group_detr,
            heads=config.decoder_self_attention_heads, sampling_heads=config.decoder_cross_attention_heads,
            points=config.decoder_n_points,
        )  # fmt: skip
