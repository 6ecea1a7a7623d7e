"""Fits to several predictors: their views, reference levels, tolerance and tables of points."""
