"""The measures of accuracy that tasks give `trtx eval`, with the reading of their annotations."""
