"""Adapters to other libraries' calling conventions. Only the DoWhy adapter imports its library."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
