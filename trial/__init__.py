"""The truth trial: how often a verdict of llmload is wrong. docs/trial.md has the method."""
