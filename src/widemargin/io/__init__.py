"""Files in and out: model files, other libraries' models, and the readers of data."""

import lazy_loader

# The names in __init__.pyi load on first use, so that saving a model does not wait for the rest.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
