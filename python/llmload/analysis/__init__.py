"""Figures and verdicts, as pure functions of what was observed."""
