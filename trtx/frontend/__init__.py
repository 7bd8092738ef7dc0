"""From a model as the user names it to its config and its engine, for every command and for `trtx.build`."""
