"""Type aliases for the NumPy arrays used throughout the package."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
