"""Tiny models of transformers' own classes, with random weights, and their image processors."""

import torch

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
NAMES = {"id2label": {0: "cat", 1: "no", 2: "crème: brûlée"}}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
# How upstream gives each model's output.
OUTPUTS = {
    "resnet": lambda model, x: model(x).logits,
    "vit": lambda model, x: model(x).logits,
    "segformer": lambda model, x: model(x).logits,
    "depth_anything": lambda model, x: model(x).predicted_depth,
    "dinov2": lambda model, x: model(x).pooler_output,
    "clip": lambda model, x: model.get_image_features(x).pooler_output,
}


def dinov2(t, **changes):
    config = t.Dinov2Config(**VIT | {"num_hidden_layers": 2, "image_size": 70} | changes)
    return t.Dinov2Model(config), t.BitImageProcessor(size={"shortest_edge": 48}, crop_size=42, **IMAGENET)


def resnet(t, **changes):
    config = t.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], **NAMES | changes)
    processor = t.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875, **IMAGENET)
    return t.ResNetForImageClassification(config), processor


def vit(t):
    config = t.ViTConfig(**VIT, intermediate_size=32, image_size=32, patch_size=8, **NAMES)
    return t.ViTForImageClassification(config), t.ViTImageProcessor(size=32)


def clip(t):
    tower = VIT | {"intermediate_size": 32}
    config = t.CLIPConfig(
        text_config=tower | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1},
        vision_config=tower | {"image_size": 32, "patch_size": 8},
        projection_dim=12,
    )
    return t.CLIPModel(config), t.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)


def segformer(t):
    config = t.SegformerConfig(
        num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[16, 32], patch_sizes=[7, 3],
        strides=[4, 2], num_attention_heads=[1, 2], mlp_ratios=[2, 2], decoder_hidden_size=16, **NAMES,
    )  # fmt: skip
    return t.SegformerForSemanticSegmentation(config), t.SegformerImageProcessor(size=64)


def depth_anything(t, **changes):
    backbone = t.Dinov2Config(
        **VIT | {"num_hidden_layers": 2}, image_size=56, out_indices=[1, 2], reshape_hidden_states=False
    )
    config = t.DepthAnythingConfig(
        backbone_config=backbone, reassemble_hidden_size=16, reassemble_factors=[2, 0.5],
        neck_hidden_sizes=[8, 16], fusion_hidden_size=16, head_hidden_size=8, **changes,
    )  # fmt: skip
    processor = t.DPTImageProcessor(size=56, keep_aspect_ratio=True, ensure_multiple_of=14, **IMAGENET)
    return t.DepthAnythingForDepthEstimation(config), processor


def saved(make, folder, **changes):
    """Save a model and its processor, and return both. Every weight matters, and is exact in FP16."""
    import transformers

    torch.manual_seed(0)
    model, processor = make(transformers, **changes)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data = torch.randn_like(weight) / weight[0].numel() ** 0.5
        else:
            weight.data += torch.rand_like(weight) * 0.2
        if name == "head.conv3.weight":  # or the last ReLU would leave few depths
            weight.data.abs_()
    model.half().float().eval().requires_grad_(False).save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor
