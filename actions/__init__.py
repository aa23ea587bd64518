"""Action tokenizers, and an audit of what their tokens cost in precision."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
