"""Telling the programs that JAX compiles to run one op eagerly from those that a user wrote."""

import os
import re

import jax

from graphlab.graph.compat.jaxprs import Jaxpr

# The parts of `jax._src` whose functions are ops, less those that take a function of the user's.
_OPS = re.compile(
    re.escape(os.path.join(os.path.dirname(jax.__file__), "_src", ""))
    + r"(?!lax.control_flow|scipy.(optimize|sparse))"
    + r"(array|dispatch|image|lax|nn|numpy|ops|prng|random|scipy|third_party)\b"
)
_CONTROL_FLOW = ("scan", "while", "cond")
_LONGEST_MAPPED_OP = 8  # One op, and the reshapes of its operands and results.


def is_eager_op(closed: Jaxpr) -> bool:
    """Whether a program is an eager call of one of JAX's own functions, such as `jnp.where`.

    An eager loop or branch is compiled in the same way, but its body is the user's code.
    """
    name, _, place = closed.jaxpr.debug_info.func_src_info.partition(" at ")
    if place:  # JAX never puts its attention functions under a `jit` itself.
        return bool(_OPS.match(place)) and name not in _CONTROL_FLOW and "attention" not in name
    # An eager `shard_map` runs each op as a nameless `shard_map` of its own.
    eqns = closed.jaxpr.eqns
    is_mapped = len(eqns) == 1 and eqns[0].primitive.name == "shard_map"
    return is_mapped and len(eqns[0].params["jaxpr"].eqns) <= _LONGEST_MAPPED_OP
