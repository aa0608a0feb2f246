"""Units, limits, secrets and errors: what every layer may use."""
