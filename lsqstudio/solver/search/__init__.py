"""Global least squares with no start values: seeded, and invariant to names and units."""
