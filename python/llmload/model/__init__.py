"""The typed records that the layers pass."""
