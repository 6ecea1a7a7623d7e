"""The panels of the side columns: data and fit options on the left, the result on the right."""
