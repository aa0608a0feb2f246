"""Starts a server from a command, and ends it however llmload itself ends."""
