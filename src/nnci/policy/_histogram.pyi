import numpy as np
from numpy.typing import NDArray

def compute_histograms(
    values: NDArray[np.float64],
    codes: NDArray[np.uint8],
    n_bins: int,
    first_codes: NDArray[np.uint8] | None = None,
) -> NDArray[np.float64]: ...
