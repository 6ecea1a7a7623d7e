"""Model functions without a closed form: differential and implicit equations, and callables."""
