"""Workloads: other schedules and other bodies, for the same core."""
