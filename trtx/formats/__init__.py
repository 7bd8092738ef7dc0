"""The files that trtx reads and writes. The manifest is all that the compiler tells the runtime."""
