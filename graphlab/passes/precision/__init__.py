"""Products in fewer bits. This gives up accuracy, so it is in no level: `quantize` chooses it."""

from graphlab.passes.precision.choice import Layer, layers, lower_precision

__all__ = ["Layer", "layers", "lower_precision"]
