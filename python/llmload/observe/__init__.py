"""The server's facts, its counters and its GPUs."""
