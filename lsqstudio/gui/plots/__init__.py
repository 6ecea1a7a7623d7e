"""The fit and residual plots, the small plots in the panels, and the classes they are built on."""
