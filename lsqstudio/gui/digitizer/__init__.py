"""Digitizing in the window: the picture behind the plot, its pointer tools and its panel."""
