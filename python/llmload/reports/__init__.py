"""Renders runs: one neutral document for each kind of run, and one file for each format."""
