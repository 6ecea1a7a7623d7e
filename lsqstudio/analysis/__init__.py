"""Analysis of a solution: uncertainty, diagnostics, model comparison and the loss surface."""
