"""Which of an engine's input shapes a batch of frames is given."""

from functools import lru_cache

from trtx.formats.manifest import Manifest, Range
from trtx.tasks import end2end
from trtx.tasks.image.placement import Placement, Size, check_fits, place, unmoved

FRAME_SIZES = 4096  # whose geometry is remembered; a folder of photographs has hundreds


class Sizing:
    def __init__(self, manifest: Manifest) -> None:
        self.channels = manifest.image.max[1]
        self._ranges = [profile[manifest.inputs[0].name] for profile in manifest.profiles]
        self._manifest = manifest
        self._largest = max(self._ranges, key=lambda shapes: shapes.max[2] * shapes.max[3])
        self.opt: Size = (manifest.image.opt[2], manifest.image.opt[3])
        # The size of frame that fills the network as it is.
        self.unscaled = self.opt
        if manifest.preprocess.resize.startswith(("letterbox", "pad")):
            self.unscaled = (self._largest.max[2], self._largest.max[3])
        if manifest.end2end:  # which takes frames as they are. Here they are described as NCHW all the same.
            self.channels, self.unscaled = 3, self.opt
            self.opt = end2end.nearest_size(manifest, self.opt)
            self._ranges = [Range(**{k: (x[0], 3, *x[1:3]) for k, x in each}) for each in self._ranges]
        # These are asked for every frame.
        self.place = lru_cache(FRAME_SIZES)(self._place)
        self.capacity = lru_cache(256)(self._capacity)
        self.shape = lru_cache(256)(self._shape)

    def joins(self, placement: Placement, first: Placement, count: int) -> bool:
        """Whether a frame can be added to a batch of `count` that began with `first`."""
        return placement.network == first.network and count < self.capacity(first.network)

    def _place(self, frame: Size) -> Placement:
        """A letterboxed frame is scaled to fit the largest size, and padded to the smallest that holds it."""
        if self._manifest.end2end:
            end2end.check_size(self._manifest, frame)
            return unmoved(frame)
        preprocess, step = self._manifest.preprocess, self._manifest.size_step
        largest = self.unscaled
        if preprocess.resize == "pad":
            check_fits(size := frame, largest)
        elif preprocess.resize.startswith("letterbox"):
            size = place(frame, largest, preprocess).size
        else:
            return place(frame, self.opt, preprocess)
        height, width = (-(-side // step) * step for side in size)
        sizes = [
            (max(height, shapes.min[2]), max(width, shapes.min[3]))
            for shapes in self._ranges
            if height <= shapes.max[2] and width <= shapes.max[3]
        ]
        return place(frame, min(sizes, key=lambda size: size[0] * size[1]), preprocess, within=largest)

    def _capacity(self, size: Size) -> int:
        return max(shapes.max[0] for shapes in self._taking(size))

    def _shape(self, frames: int, size: Size, rounded: bool = False) -> tuple[int, int, int, int]:
        """`rounded` pads the batch, so that a few CUDA graphs serve every count."""
        wanted = _rounded(frames) if rounded else frames
        fitting = (shapes for shapes in self._taking(size) if frames <= shapes.max[0])
        return min(min(max(wanted, shapes.min[0]), shapes.max[0]) for shapes in fitting), self.channels, *size

    def _taking(self, size: Size) -> list[Range]:
        return [shapes for shapes in self._ranges if (*shapes.min[:2], *size) in shapes]


def _rounded(frames: int) -> int:
    """Rounds up to 1, 2, 4, 8, 12, 16, 24, 32, 48 and so on. Each size costs every lane a context."""
    power = 1 << (frames - 1).bit_length()
    return power * 3 // 4 if 8 < frames <= power * 3 // 4 else power
