"""Runs one cell, and returns what was seen."""
