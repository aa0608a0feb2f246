"""Sending load: what every measuring command shares."""
