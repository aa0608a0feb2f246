"""Reads other tools' result files."""
