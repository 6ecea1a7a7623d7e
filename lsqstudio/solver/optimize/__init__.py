"""Optimization algorithms, one per module. They operate on arrays, not on named parameters."""
