"""A whole task in one module: how bright an image is. test_table.py adds its line to the table."""

from dataclasses import dataclass, field

from trtx.tasks.base import MisfitError, Task
from trtx.tasks.results import Result


@dataclass(frozen=True, eq=False)
class Level(Result):
    value: float
    outputs: dict = field(default_factory=dict)

    def _json(self):
        return {"brightness": round(self.value, 3)}

    def _lines(self):
        return [f"brightness {self.value:.2f}"]

    def _draw(self, canvas):
        for y in range(16):
            canvas.line([(0, y), (self.value * canvas.width, y)], 0)


class MeanError:
    """Each image is named for its brightness, in percent."""

    def __init__(self, images):
        self.paths, self._errors = sorted(images.glob("*.png")), []

    def add(self, path, size, result):
        self._errors.append(abs(result.value - int(path.stem) / 100))

    def summary(self):
        return {"mean_error": sum(self._errors) / len(self._errors)}


class Brightness(Task):
    outputs = 1

    def check(self, head):
        if len(head.shapes[0]) != 4:
            raise MisfitError("a first output of [batch,channels,height,width]")

    def postprocess(self, outputs, manifest, placement, settings):
        return Level(float(outputs[0].mean()))

    def metric(self, manifest, images, annotations):
        return MeanError(images)
