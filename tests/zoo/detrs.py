"""Tiny detection transformers of transformers' own classes, with random weights."""

import numpy as np
import torch

SIZE = (96, 128)
_SHARED = {
    "num_labels": 5, "encoder_ffn_dim": 24, "decoder_ffn_dim": 40, "d_model": 32, "num_queries": 12,
    "encoder_attention_heads": 2, "decoder_attention_heads": 4, "decoder_layers": 2,
}  # fmt: skip


def _rtdetr(transformers, prefix, layer_type, **more):
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8 if layer_type == "basic" else 16, 24, 32, 48], depths=[1, 2, 1, 1],
        layer_type=layer_type, out_indices=[2, 3, 4],
    )  # fmt: skip
    settings = {
        "encoder_in_channels": [24, 32, 48],
        "encoder_hidden_dim": 16,
        "decoder_in_channels": [16] * 3,
    }
    config = getattr(transformers, f"{prefix}Config")(backbone_config=backbone, **settings, **_SHARED | more)
    return getattr(transformers, f"{prefix}ForObjectDetection")(config)


def _dfine(transformers, points, encoder_width, affine):
    widths, levels = [16, 24, 32, 48], len(points)
    backbone = transformers.HGNetV2Config(
        stem_channels=[3, 8, 8], stage_in_channels=[8, *widths[:3]], stage_mid_channels=[8, 8, 8, 16],
        stage_out_channels=widths, hidden_sizes=widths, stage_num_blocks=[1, 1, 2, 1],
        stage_numb_of_layers=[2, 1, 2, 1], use_learnable_affine_block=affine, out_indices=[2, 3, 4][-levels:],
    )  # fmt: skip
    config = transformers.DFineConfig(
        backbone_config=backbone, encoder_in_channels=widths[-levels:], feat_strides=[8, 16, 32][-levels:],
        encode_proj_layers=[levels - 1], encoder_hidden_dim=encoder_width, num_feature_levels=levels,
        decoder_in_channels=[encoder_width] * levels, decoder_n_points=points, depth_mult=0.34, reg_scale=8.0,
        **_SHARED | {"decoder_layers": 3},
    )  # fmt: skip
    return transformers.DFineForObjectDetection(config)


def _detr(transformers):
    backbone = transformers.TimmBackboneConfig(backbone="resnet18", out_indices=[1, 2, 3, 4])
    return transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=backbone, encoder_layers=1, **_SHARED)
    )


def _rfdetr(transformers):
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=16, num_hidden_layers=3, num_attention_heads=2, image_size=80, patch_size=8,
        num_windows=2,
        out_indices=[1, 3],
    )  # fmt: skip
    config = transformers.RfDetrConfig(
        backbone_config=backbone, c2f_num_blocks=2, group_detr=2, decoder_self_attention_heads=2,
        decoder_cross_attention_heads=4, decoder_n_points=2, **_SHARED,
    )  # fmt: skip
    return transformers.RfDetrForObjectDetection(config)


MAKERS = {
    "rtdetr": lambda library: _rtdetr(library, "RTDetr", "basic", hidden_expansion=0.5),
    "rtdetr_v2": lambda library: _rtdetr(library, "RTDetrV2", "bottleneck", decoder_offset_scale=0.25),
    "dfine": lambda library: _dfine(library, [3, 6, 3], 16, affine=False),
    "dfine_nano": lambda library: _dfine(library, [6, 6], 32, affine=True),
    "detr": _detr,
    "rfdetr": _rfdetr,
}


def randomised(module, seed=0):
    """Redraws every weight, since upstream starts many at zero, which would hide the layers behind them."""
    random = torch.Generator().manual_seed(seed)
    for name, tensor in module.state_dict().items():
        if not tensor.is_floating_point() or name.endswith(("points_scale", ".up", ".reg_scale")):
            continue
        if tensor.ndim > 1 and tensor[0].numel() > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5, generator=random)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1, generator=random)
        else:
            tensor.uniform_(0.8, 1.4, generator=random)
    return module.eval()


def tiny(name):
    import transformers

    return randomised(MAKERS[name](transformers))


def ultralytics():
    """Returns a small RT-DETR of Ultralytics' classes, with each kind of layer that rtdetr-l has."""
    from ultralytics.nn import tasks

    layers = [
        [-1, 1, "HGStem", [8, 8]], [-1, 1, "DWConv", [8, 3, 2, 1, False]],
        [-1, 2, "HGBlock", [8, 16, 3]], [-1, 1, "DWConv", [16, 3, 2, 1, False]],
        [-1, 2, "HGBlock", [8, 16, 5, True, True]], [-1, 1, "AIFI", [24, 2]],
        [-1, 1, "nn.Upsample", [None, 2, "nearest"]], [[-1, 2], 1, "Concat", [1]], [-1, 1, "RepC3", [16]],
        [[8, 5], 1, "RTDETRDecoder", ["nc", 32, 12, 3, 4, 2, 40]],
    ]  # fmt: skip
    model = tasks.RTDETRDetectionModel({"nc": 5, "backbone": layers, "head": []}, verbose=False)
    model.names = dict(enumerate("abcde"))
    return randomised(model)


def save_ultralytics(folder):
    """Saves a checkpoint and one with another activation, and returns the first's rows for the images."""
    from ultralytics.utils.ops import xywh2xyxy

    module = ultralytics()
    torch.save({"model": module, "train_args": {"imgsz": 96}}, folder / "best.pt")
    with torch.no_grad():
        rows = module(pictures())[0]
    rows[..., :4] = xywh2xyxy(rows[..., :4]) * torch.tensor(SIZE[::-1] * 2)
    module.model[-1].decoder.layers[1].act = torch.nn.GELU()
    torch.save({"model": module}, folder / "changed.pt")
    return rows.numpy()


def pictures():
    """Returns two images with detail at every scale, so that cells score differently."""
    random = torch.Generator().manual_seed(1)
    parts = (torch.randn(2, 3, SIZE[0] // step, SIZE[1] // step, generator=random) for step in (1, 8, 32))
    return sum(torch.nn.functional.interpolate(x, SIZE) for x in parts)


@torch.no_grad()
def upstream_rows(name, model, images):
    """Returns x1, y1, x2, y2, score and class, by the post-processing of the model's own image processor."""
    import transformers

    prefix = {"detr": "Detr", "rfdetr": "RfDetr"}.get(name, "RTDetr")
    processor = getattr(transformers, f"{prefix}ImageProcessor")()
    found = processor.post_process_object_detection(model(images), 0.0, [SIZE] * len(images))
    return np.stack([np.column_stack([x["boxes"], x["scores"], x["labels"]]) for x in found], dtype="f")


def distances(rows, expected):
    """Returns how far each expected row's box and score are from the nearest row's of its class."""
    apart = np.abs(expected[:, :, None] - rows[:, None])
    boxes = apart[..., :4].max(-1) + 1e3 * apart[..., 5]
    nearest = boxes.argmin(2)[..., None]
    return tuple(np.take_along_axis(x, nearest, 2).ravel() for x in (boxes, apart[..., 4]))
