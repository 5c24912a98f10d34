"""Train next-item recommenders and compare them honestly.

The names in `__init__.pyi` are the public interface. They are imported on first use, so that reading a log or scoring
predictions never loads torch.
"""

import lazy_loader

from recsmith.core.version import VERSION

__version__ = VERSION
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
