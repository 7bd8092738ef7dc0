"""`layout: end2end`: the letterbox before a network and NMS after it, inside the plan."""
