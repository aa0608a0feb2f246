"""Which cell comes next. An experiment makes specs, and leaves the rest to `measure`."""
