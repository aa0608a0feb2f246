"""What to send: from a spec's traffic to jobs for the core."""
