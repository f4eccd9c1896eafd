"""The command line: arguments only, with no parsing of files and no statistics.

Commands import their libraries when they run, so that help and mistakes come back at once.
"""

from nnci.cli.app import main

__all__ = ["main"]
