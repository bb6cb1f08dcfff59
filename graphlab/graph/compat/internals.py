"""JAX's private modules. Nothing else in graphlab imports them."""

from jax._src import api, config, core, dispatch, effects, literals, mesh, pjit, shard_map, util
from jax._src.interpreters import mlir, partial_eval, pxla
from jax._src.lib import lapack, xla_client
from jax._src.random import core as random
from jax._src.sharding_impls import UNSPECIFIED

try:
    from jax._src import flattree  # type: ignore[attr-defined]
except ImportError:  # JAX 0.10 has no use for it.
    flattree = None

__all__ = [
    "UNSPECIFIED",
    "api",
    "config",
    "core",
    "dispatch",
    "effects",
    "flattree",
    "lapack",
    "literals",
    "mesh",
    "mlir",
    "partial_eval",
    "pjit",
    "pxla",
    "random",
    "shard_map",
    "util",
    "xla_client",
]
