"""One server: its address, calls to it, and what runs it."""
