"""An old name, until the last caller has left it."""

from widemargin.compiled.hybrid import HybridMatrix as Store

__all__ = ["Store"]
