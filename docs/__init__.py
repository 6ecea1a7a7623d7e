"""The manual, which is installed so that Help works offline."""
