"""Where a frame lands in the network's input: an axis-aligned affine map, rounded as upstream rounds it."""

from dataclasses import dataclass
from typing import TypeAlias

from trtx.errors import TrtxError
from trtx.formats.manifest import Preprocess

Size: TypeAlias = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Placement:
    """The frame's `window`, which starts at `origin`, is resized to `size` and put at `corner`."""

    frame: Size
    network: Size
    origin: tuple[float, float]
    window: tuple[float, float]
    corner: Size
    size: Size
    gain: tuple[float, float]  # network pixels to a frame pixel, for mapping results back

    @property
    def offset(self) -> tuple[float, float]:
        """Where the frame's own corner is, in the network's pixels."""
        return self.corner[0] - self.origin[0] * self.gain[0], self.corner[1] - self.origin[1] * self.gain[1]


def unmoved(size: Size) -> Placement:
    return Placement(size, size, (0, 0), size, (0, 0), size, (1, 1))


def place(frame: Size, network: Size, preprocess: Preprocess, within: Size | None = None) -> Placement:
    """A letterboxed frame is scaled to fit `within`, by default the network's size."""
    if preprocess.resize == "crop":
        return _cropped(frame, network, preprocess)
    if preprocess.resize == "pad":  # where the window passes the frame's edge, that edge is repeated
        return Placement(frame, network, (0, 0), network, (0, 0), network, (1, 1))
    if preprocess.resize == "stretch":
        return Placement(
            frame, network, (0, 0), frame, (0, 0), network, (network[0] / frame[0], network[1] / frame[1])
        )
    gain = min(limit / side for limit, side in zip(within or network, frame, strict=True))
    centred = preprocess.resize == "letterbox"  # YOLOX pads below and to the right, and rounds down
    height, width = (max(1, round(side * gain) if centred else int(side * gain)) for side in frame)
    corner = ((network[0] - height) // 2, (network[1] - width) // 2) if centred else (0, 0)
    return Placement(frame, network, (0, 0), frame, corner, (height, width), (gain, gain))


def check_fits(frame: Size, network: Size) -> None:
    """Refuses a frame of which `resize: pad` would show the network only a corner."""
    if frame[0] > network[0] or frame[1] > network[1]:
        raise TrtxError(
            f"an image of {list(frame)} is larger than the engine's {list(network)}, and is never scaled",
            "call the predictor or use `trtx run`, which cut it into tiles; or build for a larger --size",
        )


def _cropped(frame: Size, network: Size, preprocess: Preprocess) -> Placement:
    # The axis that has the least to spare is resized to exactly this; the other is rounded down.
    tight = 0 if frame[0] * network[1] <= frame[1] * network[0] else 1
    exact = int(network[tight] / preprocess.crop)
    origin, window = [], []
    for side, kept in zip(frame, network, strict=True):
        resized = max(kept, exact * side // frame[tight])
        if preprocess.interpolation == "linear":  # whole pixels are cut out first, as YOLOv5 does
            window.append(float(max(1, min(side, round(frame[tight] * kept / exact)))))
            origin.append((side - window[-1]) // 2)
        else:  # the middle of the resized frame, as torchvision and timm take it
            window.append(kept * side / resized)
            origin.append(round((resized - kept) / 2) * side / resized)
    gain = network[0] / window[0], network[1] / window[1]
    return Placement(frame, network, (origin[0], origin[1]), (window[0], window[1]), (0, 0), network, gain)
