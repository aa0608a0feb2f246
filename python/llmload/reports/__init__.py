"""Reports: a run becomes one neutral document, and each format only renders it."""
