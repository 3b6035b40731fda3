"""Running a kernel: the start, warm-up, blocks of draws and checkpoints."""
