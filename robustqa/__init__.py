"""Extractive question answering that is robust to domain shift.

The public names are listed in `__init__.pyi`. Each is imported lazily, so importing the
package loads neither torch nor MLflow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
