"""The shipped configs that are worth building. A larger size has the same layers, with other numbers."""

import re

from trtx.formats import catalog

LARGER = (
    r"yolo(v5|v8|v10|11|12|26)[smblx]6?(-.+)?|yolov9[sm]|yolox-[smlx]|rtdetr_r(34|50|101)vd|dfine_[smlx]"
    r"|resnet(34|50)|vgg16|efficientnet_b3|mobilenet_v3_large|shufflenet_v2_x1_0|vit_base_patch16_224"
)
# Larger sizes with a block that the smallest lacks.
REWIRED = ("yolo12l",)
DISTINCT = [name for name in catalog.shipped("config") if name in REWIRED or not re.fullmatch(LARGER, name)]
