"""Views that assess a fit: bands, standard errors, residuals, comparison, prediction and path."""
