"""Readers of the datasets and traces that users bring."""
