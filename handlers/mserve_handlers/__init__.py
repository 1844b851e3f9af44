"""What runs beside user code: the handler contract, its loader and the built-in handlers.

The frontend reads a few light modules of this package, so nothing is imported here.
"""

__version__ = "0.1.0"
