"""Reverse-mode autograd on an eager tape, over NumPy or CuPy."""

from opdoctor.sandbox.engine import inplace, ops

__all__ = ["inplace", "ops"]
