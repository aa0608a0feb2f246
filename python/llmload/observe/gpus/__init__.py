"""Readings of the GPUs that a server uses, from NVML or from a DCGM exporter."""
