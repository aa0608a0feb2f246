"""The sweep: prefill by context, and sustained decode by context and concurrency."""
