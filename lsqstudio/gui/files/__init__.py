"""Opening, saving, reloading, recovering and exporting the content of a window."""
