"""Examples, lessons and the icon."""
