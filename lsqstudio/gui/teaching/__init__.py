"""Teaching aids, lessons and presentation mode. The aids are created on first use."""
