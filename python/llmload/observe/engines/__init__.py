"""One small adapter an engine. Nothing outside this package asks which engine it is."""
