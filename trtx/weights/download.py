"""Downloads well-known checkpoints from their publishers into the cache."""

import http.client
import logging
import os
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from trtx.errors import TrtxError
from trtx.formats.files import cache_path, replacing

log = logging.getLogger(__name__)

_TIMEOUT = 30  # seconds of silence


def _release(repository: str, tag: str, suffix: str, names: list[str]) -> dict[str, str]:
    return {name: f"{repository}/releases/download/{tag}/{name}{suffix}" for name in names}


def _family(stem: str, *endings: str) -> list[str]:
    return [f"{stem}{scale}{ending}" for scale in "nsmlx" for ending in ("", *endings)]


_TASKS = ("-seg", "-cls", "-pose", "-obb")
_YOLOV9 = [f"yolov9{scale}" for scale in ("t", "s", "m", "c", "e", "c-seg", "e-seg")]
_YOLOX = [f"yolox_{scale}" for scale in ("nano", "tiny", "s", "m", "l", "x", "darknet")]
GITHUB = {
    **_release("ultralytics/yolov3", "v9.6.0", ".pt", ["yolov3", "yolov3-spp", "yolov3-tiny"]),
    **_release("ultralytics/yolov5", "v7.0", ".pt", _family("yolov5", "6", "-seg", "-cls")),
    **_release("ultralytics/assets", "v8.3.0", ".pt", ["yolov3u", "yolov3-sppu", "yolov3-tinyu"]),
    **_release("ultralytics/assets", "v8.3.0", ".pt", _family("yolov8", *_TASKS)),
    **_release("ultralytics/assets", "v8.3.0", ".pt", _YOLOV9),
    **_release("ultralytics/assets", "v8.3.0", ".pt", [*_family("yolov10"), "yolov10b"]),
    **_release("ultralytics/assets", "v8.3.0", ".pt", _family("yolo11", *_TASKS)),
    **_release("ultralytics/assets", "v8.3.0", ".pt", _family("yolo12")),
    **_release("ultralytics/assets", "v8.4.0", ".pt", _family("yolo26", *_TASKS)),
    **_release("Megvii-BaseDetection/YOLOX", "0.1.1rc0", ".pth", _YOLOX),
}
HUGGING_FACE = {
    **{f"resnet{depth}": f"timm/resnet{depth}.a1_in1k" for depth in (18, 34, 50)},
    "vit_base_hf": "google/vit-base-patch16-224",
}
NAMES = (*GITHUB, *HUGGING_FACE)


def published_name(text: str) -> str | None:
    """Find `text` in NAMES, ignoring case, - and _, since publishers write both YOLOX-s and yolox_s."""

    def plain(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "")

    return next((name for name in NAMES if plain(name) == plain(text)), None)


def fetch(name: str) -> Path:
    if name in HUGGING_FACE:
        return _from_hugging_face(HUGGING_FACE[name])
    return from_github(GITHUB[name])


def from_github(location: str) -> Path:
    """Return the cached copy of `OWNER/REPOSITORY/...`, fetched from GitHub or `$TRTX_MIRROR` if need be."""
    url = f"{(os.environ.get('TRTX_MIRROR') or 'https://github.com').rstrip('/')}/{location}"
    path = cache_path("downloads", url, suffix=f"-{Path(location).name}")
    if not path.is_file():
        log.info("downloading %s", url)
        with replacing(path) as (file,):
            file.writelines(_stream(url, Path(location).stem))
    return path


def _stream(url: str, name: str) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
            total, received = response.length, 0
            with tqdm(desc=name, total=total, unit="B", unit_scale=True) as progress:
                while block := response.read(1 << 16):
                    received += len(block)
                    progress.update(len(block))
                    yield block
        if total is not None and received < total:
            raise ConnectionError(f"cut off after {received:,} of {total:,} bytes")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _failed(url, error) from error


def _from_hugging_face(repository: str) -> Path:
    from huggingface_hub import hf_hub_download  # slow to import

    log.info("fetching %s from Hugging Face", repository)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # its releases raise from different HTTP libraries
        raise _failed(f"https://huggingface.co/{repository}", error) from error


def _failed(url: str, error: Exception) -> TrtxError:
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return TrtxError(
        f"the download failed: {reason}",
        "check the connection and try again, or fetch the file yourself and give its path",
        place=url,
    )
