"""A disk cache of benchmark results, outside git, so that an interrupted run resumes."""

import hashlib
import json
from functools import cache, partial
from pathlib import Path

import nnci
from nnci._files import atomic_write

CACHE_DIRECTORY = Path(__file__).parents[1] / ".cache"


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cache
def hash_package_source() -> str:
    """Return a hash of the imported nnci's source files, for use in cache keys."""
    root = Path(nnci.__file__).parent
    paths = [path for suffix in ("py", "pyx", "pxi", "h") for path in root.rglob(f"*.{suffix}")]
    return hash_text("".join(path.read_text() for path in sorted(paths)))


def load_result(key: str):
    """Return the result that is cached under `key`, or None."""
    path = CACHE_DIRECTORY / f"{key}.json"
    return json.loads(path.read_text()) if path.exists() else None


def load_or_compute(key: str, compute):
    """Return the result that is cached under `key`, after storing `compute()` if there is none."""
    path = CACHE_DIRECTORY / f"{key}.json"
    if not path.exists():
        result = compute()
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as stream:
            stream.write(json.dumps(result).encode())
    return load_result(key)


def measure_draws(key: str, measure, seeds) -> list:
    """Return `measure(seed)` for each of `seeds`, cached until nnci's source changes."""
    prefix = f"nnci-{hash_package_source()}/{key}"
    return [load_or_compute(f"{prefix}-{seed}", partial(measure, seed)) for seed in seeds]
