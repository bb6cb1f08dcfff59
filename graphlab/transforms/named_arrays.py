"""Arrays whose axes have names, for forms that are written once for every layout."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.analysis.named_axes import Axes, Axis, NamedLayout, axes_in, size_of
from graphlab.graph import Node
from graphlab.transforms.labelled import contract, lined_up


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NamedArray:
    """An array with one axis for each name."""

    array: jax.Array
    names: Axes = dataclasses.field(metadata={"static": True})

    @staticmethod
    def of(array: jax.Array, layout: NamedLayout) -> "NamedArray":
        names = axes_in(layout)
        return NamedArray(jnp.reshape(array, [name.size for name in names]), names)

    def along(self, order: Sequence[Axis]) -> jax.Array:
        """The array with its axes in this order, and of size one for the names that it lacks."""
        array: jax.Array = lined_up(self.array, self.names, order)
        return array

    def spread(self, order: Axes) -> "NamedArray":
        """The array broadcast to have just these axes."""
        return NamedArray(jnp.broadcast_to(self.along(order), [name.size for name in order]), order)

    def laid_out(self, layout: NamedLayout) -> jax.Array:
        return self.along(axes_in(layout)).reshape([size_of(names) for names in layout])

    def dot(self, other: "NamedArray", kept: Sequence[Axis], **params: Any) -> "NamedArray":
        """The product, summed over the shared names that are not `kept`."""
        product = functools.partial(lax.dot_general, **params)
        return NamedArray(
            *contract(product, self.array, self.names, other.array, other.names, kept)
        )


def arithmetic(product: Node) -> dict[str, Any]:
    """The parameters that make another product round and accumulate as this one does."""
    return {
        "precision": product.params["precision"],
        "preferred_element_type": product.output.dtype,
    }
