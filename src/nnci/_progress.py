"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def show_progress(description: str, total: float, *, show: bool) -> Iterator[Callable[..., None]]:
    """Yield ``advance(amount=1)``; with ``show``, draw a bar with time left on standard error."""
    if not show:
        yield lambda amount=1: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), speed_estimate_period=3600) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount=1: bar.advance(task, amount)
