"""Print the kernel's build information, and a digest of its features on varied tables."""

import hashlib
import math
import sys

import numpy as np

from nnci.neighbors import build_info, neighbor_outcomes

digest = hashlib.sha256()
rng = np.random.default_rng(0)
for n, d in [(3000, 1), (1500, 3), (500, 25), (200, 520)]:
    # Integer draws are bitwise identical on every platform.
    X, y = rng.integers(2**40, size=(n, d)), rng.integers(1000, size=n) / 7
    for table in (X / 2**40, X % 2, X % 3, X % 20 / 10 + 1e9):
        for p in (1, 2, math.inf, 3):
            digest.update(neighbor_outcomes(table, y, treatment=np.arange(n) % 2, p=p).tobytes())
print(build_info(), file=sys.stderr)
print(build_info()["instruction_set"], digest.hexdigest())
