"""What a network's outputs mean. A task is one module here, and one line of `TASKS`.

Code outside this package asks a task for its properties, and never tests its name. Importing it loads neither
torch, CUDA nor the netdef language, because Triton's Python models import it too.
"""

from typing import Final

from trtx.errors import TrtxError, suggest
from trtx.graph.yolo import YoloDecode
from trtx.tasks import classify, depth, detect, embed, obb, pose, restore, segment, semantic, text
from trtx.tasks.base import Head, Task, TaskInfo

__all__ = ["TASKS", "Head", "Task", "TaskInfo", "named", "of_decoder"]

DETECT: Final = "detect"  # the task of a detector whose files say nothing more

TASKS: dict[str, Task] = {
    DETECT: detect.Detect(),
    "segment": segment.Segment(),
    "pose": pose.Pose(),
    "obb": obb.Obb(),
    "classify": classify.Classify(),
    "semantic": semantic.Semantic(),
    "depth": depth.Depth(),
    "embed": embed.Embed(),
    "restore": restore.Restore(),
    "text": text.Text(),
}
_RAW = Task()


def named(name: str | None) -> Task:
    """Returns the task of this name. For None it is the one that passes every output through."""
    if name is None:
        return _RAW
    if name not in TASKS:
        raise TrtxError(f"no task is named {name}", suggest(name, TASKS))
    return TASKS[name]


def of_decoder(decoder: YoloDecode) -> str:
    """Returns the name of the task that a network has when it ends in this yolo_layer."""
    return next(name for name, task in TASKS.items() if task.is_default_for(decoder))
