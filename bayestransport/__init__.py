"""Carry a trial's effect to a target population, with sampling and assumption uncertainty."""

import lazy_loader

from bayestransport.core.collector import importing

__version__ = "0.2.0"

# The public names are listed once, in __init__.pyi, and imported on first use.
_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = importing()(_imported)
