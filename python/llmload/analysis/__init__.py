"""Figures and findings, as pure functions of stored records."""
