"""What the launches of a tuning show. Pure arithmetic."""
