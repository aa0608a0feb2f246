"""A result file of llm-inference-bench. Its figures are kept, and put to our checks."""
