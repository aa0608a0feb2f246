"""Addresses, TLS and calls."""
