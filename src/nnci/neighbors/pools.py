"""The import path of ``GroupEncoder`` that pickles from releases 0.1 and 0.2 contain."""

from nnci.neighbors.groups import GroupEncoder as Groups

__all__ = ["Groups"]
