"""`tune`: launch each configuration, measure it, and choose the next."""
