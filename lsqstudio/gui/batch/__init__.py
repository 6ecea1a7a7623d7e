"""Several series in one window: their list, their overlay on the plot, and the table of fits."""
