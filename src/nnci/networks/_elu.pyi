from typing import Any

import numpy as np
from numpy.typing import NDArray

def activate(values: NDArray[np.floating[Any]], bias: NDArray[np.floating[Any]]) -> None: ...
