"""Solvers for many series: independent fits, and global fits with shared parameters."""
