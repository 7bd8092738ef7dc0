"""What differs among transformers' models: their outputs, their config keys, and any shipped netdef."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from trtx.importer.pretrained.loaded import Shipped

log = logging.getLogger(__name__)

Outputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Adapter(ABC):
    model: Any
    sdpa: ClassVar[bool] = True  # whether its parts can be loaded with that attention, if its class can
    normalised: ClassVar[bool] = True  # whether such models usually take ImageNet's mean and std

    @abstractmethod
    def run(self, images: torch.Tensor) -> Outputs:
        """Return the tensors that the netdef must compute, by its names for them."""

    def shipped(self) -> Shipped | None:
        """Return the netdef that is written for this model. Without one, `run` is traced."""
        return None

    def settings(self) -> dict[str, Any]:
        """Return config keys, such as the labels. A `task` among them replaces the family's."""
        return {}

    def labels(self) -> list[str]:
        config = self.model.config
        return [str(config.id2label.get(n, n)) for n in range(config.num_labels)]

    def saved_weights(self) -> Outputs:
        """Return the weights under their published names, which transformers changes as it loads them."""
        from transformers.core_model_loading import revert_weight_conversion

        return dict(revert_weight_conversion(self.model, self.model.state_dict()))


class Logits(Adapter):
    def run(self, images: torch.Tensor) -> Outputs:
        return {"logits": self.model.forward(images).logits}

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels()}


class Classifier(Logits):
    def settings(self) -> dict[str, Any]:
        config = self.model.config
        if config.problem_type in (None, "single_label_classification") and config.num_labels > 1:
            return super().settings()
        log.warning("the model does not choose one of several classes, so its results are the raw logits")
        return {"task": None}


class DepthAnything(Adapter):
    def run(self, images: torch.Tensor) -> Outputs:
        return {"predicted_depth": self.model.forward(images).predicted_depth}

    def settings(self) -> dict[str, Any]:
        is_metric = self.model.config.depth_estimation_type == "metric"
        return {"postprocess": {"depth": "metric"}} if is_metric else {}


class Pooled(Adapter):
    def run(self, images: torch.Tensor) -> Outputs:
        return {"embedding": self.model.forward(images).pooler_output}


class ClipTower(Adapter):
    def run(self, images: torch.Tensor) -> Outputs:
        return {"embedding": self.model.visual_projection(self.model.vision_model(images).pooler_output)}


class Dinov2(Pooled):
    def shipped(self) -> Shipped | None:
        config = self.model.config
        is_square = isinstance(config.image_size, int) and isinstance(config.patch_size, int)
        if config.hidden_act != "gelu" or config.num_channels != 3 or not is_square:
            return None
        params = {
            "patch": config.patch_size,
            "grid": config.image_size // config.patch_size,
            "width": config.hidden_size,
            "heads": config.num_attention_heads,
            "depth": config.num_hidden_layers,
            "mlp_ratio": config.mlp_ratio,
            "swiglu": config.use_swiglu_ffn,
            "qkv_bias": config.qkv_bias,
            "eps": config.layer_norm_eps,
        }
        return Shipped("dinov2", params, self.saved_weights())
