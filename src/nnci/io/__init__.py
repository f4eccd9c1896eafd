"""Read and write tabular files.

A reader returns each column in its stored type. Only the columns that a command uses are then
converted to numbers or labels, so the others cause no errors and are copied unchanged.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
