"""The plugins that are part of trtx. A manifest records only their names and versions."""

from dataclasses import dataclass

from trtx.nvidia.plugins.definition import Definition
from trtx.nvidia.plugins.end2end import END_TO_END
from trtx.nvidia.plugins.fused import FUSED_BLOCK
from trtx.nvidia.plugins.yolo_layer import DARKNET_LAYER, YOLO_LAYER


@dataclass(frozen=True)
class BuiltIn:
    definition: Definition
    flag_to_avoid: str  # with which a build does without it: `--KEY VALUE` or `--set KEY=VALUE`

    @property
    def setting_to_avoid(self) -> tuple[str, str]:
        """The config key and the value that `flag_to_avoid` stands for."""
        flag, value = self.flag_to_avoid.split()
        key, value = value.split("=") if flag == "--set" else (flag.removeprefix("--"), value)
        return key, value


# `trtx plugin build` writes the first when it is given no name.
BUILT_IN = (
    BuiltIn(YOLO_LAYER, "--decode layers"),
    BuiltIn(DARKNET_LAYER, "--decode layers"),
    BuiltIn(END_TO_END, "--layout trtx"),  # which the user must have stated, so no check gives it up
    BuiltIn(FUSED_BLOCK, "--set tuning.fuse=off"),
)


def find_built_in(name: str) -> Definition | None:
    """Returns the built-in plugin of this name, in any case."""
    return next((row.definition for row in BUILT_IN if row.definition.name.lower() == name.lower()), None)


def flag_to_avoid(name: str) -> str | None:
    """Returns the build flag that does without this plugin, or None if it is not built in."""
    return next((row.flag_to_avoid for row in BUILT_IN if row.definition.name == name), None)
