"""Prompts of a chosen size, from a seed."""
