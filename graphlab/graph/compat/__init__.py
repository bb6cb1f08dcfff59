"""The one package that knows JAX's internals and how its versions differ."""

import contextlib
import functools
import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.extend import core as jex

from graphlab.graph.compat.eager_ops import is_eager_op as is_eager_op
from graphlab.graph.compat.expansions import gamma_sampler as gamma_sampler
from graphlab.graph.compat.expansions import lowered_as as lowered_as
from graphlab.graph.compat.internals import (
    api,
    config,
    core,
    flattree,
    lapack,
    literals,
    util,
    xla_client,
)
from graphlab.graph.compat.internals import effects as jax_effects
from graphlab.graph.compat.internals import mesh as mesh_lib
from graphlab.graph.compat.jaxprs import Jaxpr as Jaxpr
from graphlab.graph.compat.jaxprs import body_param as body_param
from graphlab.graph.compat.jaxprs import close as close
from graphlab.graph.compat.jaxprs import inside_shard_map as inside_shard_map
from graphlab.graph.compat.jaxprs import is_64_bit as is_64_bit
from graphlab.graph.compat.jaxprs import is_jaxpr as is_jaxpr
from graphlab.graph.compat.jaxprs import is_plain_jit as is_plain_jit
from graphlab.graph.compat.jaxprs import lojax as lojax
from graphlab.graph.compat.jaxprs import make_jaxpr as make_jaxpr
from graphlab.graph.compat.jaxprs import plain_jit_params as plain_jit_params
from graphlab.graph.compat.jaxprs import remembered as remembered
from graphlab.graph.compat.jaxprs import replace as replace
from graphlab.graph.compat.lowering import install as install
from graphlab.graph.compat.lowering import intercept as intercept
from graphlab.graph.compat.lowering import on_jit_lowering as on_jit_lowering
from graphlab.graph.compat.marks import Marked as Marked
from graphlab.graph.compat.marks import Site as Site
from graphlab.graph.compat.serializing import (
    serialize_with_executables as serialize_with_executables,
)
from graphlab.graph.compat.settings import is_plain_jit_wanted as is_plain_jit_wanted
from graphlab.graph.compat.settings import keeping_names as keeping_names
from graphlab.graph.compat.settings import neutral_settings as neutral_settings
from graphlab.graph.compat.settings import plain_jit as plain_jit
from graphlab.graph.compat.settings import swap_default_mode as swap_default_mode

Aval: TypeAlias = Any

jit = api.jit
"""JAX's own, even after `jax.jit = graphlab.optimize`."""
function_name = util.fun_name

JAX_VERSION: tuple[int, ...] = jax.__version_info__[:2]
DEFAULT_DEBUG_INFO = jex.DebugInfo("graphlab", "graph", None, None)  # type: ignore[arg-type]
QUICK_CPU_COMPILATION: dict[str, Any] = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    **({"xla_cpu_use_fusion_emitters": False} if JAX_VERSION < (0, 11) else {}),
}
"""Compiler options for code that runs once."""

KEEPING_NANS: dict[str, Any] = {
    "xla_cpu_enable_fast_min_max": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
}
"""Compiler options under which a maximum on a CPU never drops a NaN."""

# What XLA's CPU backend does in this version. The CPU forms choose by these.
XLA_COMPILES_SMALL_LOOPS = JAX_VERSION >= (0, 11)  # As one kernel.
XLA_VECTORISES_SINES = JAX_VERSION >= (0, 12)
XLA_EXP_IGNORES_ANGLE_OF_ZERO = JAX_VERSION >= (0, 12)  # At -inf, even if it is not finite.
XLA_DIGAMMA_OF_ZERO_IS_NAN = JAX_VERSION < (0, 12)
XLA_FUSES_ROLLS = JAX_VERSION >= (0, 12)
XLA_TILES_ATTENTION = JAX_VERSION >= (0, 12)  # If no select stands between its two products.
XLA_RUNS_SHORT_ROWS_SERIALLY = JAX_VERSION < (0, 12)  # In a convolution.
XLA_STORES_SHARED_OPERANDS = JAX_VERSION < (0, 12)  # Of its library's reductions.
XLA_MISCOMPILES_THIN_PRODUCTS = JAX_VERSION < (0, 11)  # Where it fuses one with a reduction.
XLA_POOLING_DROPS_NAN = JAX_VERSION < (0, 12)  # Over windows that do not overlap.


def positional_effects(eqn: Any) -> frozenset[Any]:
    """An equation's effects, with each Ref named by operand position instead of by variable."""
    return frozenset(
        effect.replace(eqn.invars.index(effect.input))
        if isinstance(effect, jax_effects.JaxprInputEffect)
        else effect
        for effect in eqn.effects
    )


def call_effects(primitive: Any, avals: Sequence[Aval], params: Mapping[str, Any]) -> Any:
    """The effects of an equation whose bodies were rebuilt."""
    if primitive.name == "shard_map":
        inside = core.positional_effects(params["jaxpr"])
        return core.filter_named_axis_effects(inside, params["mesh"].axis_names)
    if primitive.name in ("call", "custom_jvp_call", "custom_vjp_call"):
        return core.positional_effects(params["call_jaxpr"])
    return primitive.abstract_eval(*avals, **params)[1]


def read_scan_params(params: dict[str, Any]) -> dict[str, Any]:
    """Scan parameters with `num_consts` and `num_carry`, on every version."""
    if "ft_in" in params:
        consts, carry, _ = params.pop("ft_in").unpack()
        del params["ft_out"]
        params.update(num_consts=len(consts), num_carry=len(carry))
    return params


def write_scan_params(params: dict[str, Any], inputs: int, outputs: int) -> dict[str, Any]:
    if JAX_VERSION >= (0, 11):
        consts, carry = params.pop("num_consts"), params.pop("num_carry")
        groups = {
            "ft_in": (consts, carry, inputs - consts - carry),
            "ft_out": (carry, outputs - carry),
        }
        for name, counts in groups.items():
            params[name] = flattree.pack(tuple(flattree.nones(n) for n in counts))
    return params


def typed_array(data: Any, aval: Aval) -> Any:
    """Host data that evaluates with exactly the given dtype and weak type."""
    plain = core.ShapedArray(aval.shape, aval.dtype, weak_type=aval.weak_type)
    return literals.TypedNdArray(np.asarray(data, aval.dtype), aval=plain)


@contextlib.contextmanager
def without_mesh() -> Iterator[None]:
    concrete = getattr(mesh_lib, "device_context", None) or config.device_context
    previous = concrete.swap_local(mesh_lib.empty_concrete_mesh)
    try:
        with jax.sharding.use_abstract_mesh(mesh_lib.empty_abstract_mesh):
            yield
    finally:
        concrete.set_local(previous)


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Run JAX code now and on one device, whatever trace or mesh surrounds the caller."""
    with core.eval_context(), without_mesh(), config._check_vma(False):
        yield


@functools.lru_cache(256)
def context_mesh(ctx: Any) -> Any:
    """The abstract mesh under which an equation was traced."""
    with ctx.manager:
        return jax.sharding.get_abstract_mesh()


def context_without_mesh(ctx: Any) -> Any:
    with ctx.manager, without_mesh():
        return core.JaxprEqnContext()


def trace_context() -> Hashable:
    """The settings that JAX keys its own trace cache on."""
    context: Hashable = config.trace_context()
    return context


def current_traceback() -> Any:
    return xla_client.Traceback.get_traceback()


def line_number(code: Any, instruction: int) -> int:
    return int(xla_client.Traceback.code_addr2line(code, instruction))


def _free(function: Any) -> dict[str, Any]:
    if not inspect.isfunction(function):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    wanted = ("fn", "jvp", "jvps", "jvp_jaxpr_fun")
    return {name: cell.cell_contents for name, cell in cells if name in wanted}


def custom_rule(params: Mapping[str, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The functions of a `custom_jvp` equation's rule, and the settings they are called with.

    JAX wraps the rule afresh for each call. A wrapper that is not understood stands for the rule
    itself, which then equals no other.
    """
    wrapper = params["jvp_jaxpr_fun"]
    settings: list[Any] = []
    while rule := _free(_free(wrapper.f).get("fn")).get("jvp"):
        for transform, args in rule.transforms:
            if transform.__name__ == "_flatten_jvp":
                args = args[2:3]  # The tree of the arguments; the rest serves error messages.
            elif transform.__name__ == "_prepend_static_args":
                args = tuple(getattr(arg, "val", arg) for arg in args[0])
            settings.append((transform, args))
        made_by = getattr(rule.f, "__qualname__", "")
        if not made_by.startswith("lift_jvp."):
            per_argument = made_by.startswith("custom_jvp.defjvps.")
            return tuple(_free(rule.f)["jvps"]) if per_argument else (rule.f,), tuple(settings)
        wrapper = _free(rule.f)["jvp_jaxpr_fun"]
    return (wrapper,), tuple(settings)


def variable_of(leaf: Any) -> Any:
    """The variable that a tracer has in the jaxpr being traced; None for anything else."""
    held = getattr(leaf, "val", None) if isinstance(leaf, core.Tracer) else None
    return held if isinstance(held, jex.Var) else None


def evaluate_dimension(dimension: Any, sizes: Mapping[str, int], default: int) -> int:
    """A symbolic size, given its variables. Those that are not named have the default."""
    return int(dimension._evaluate({v: sizes.get(v, default) for v in dimension._get_vars()}))


def is_committed(array: jax.Array) -> bool:
    return bool(array._committed)  # type: ignore[attr-defined]


def lapack_handler(routine: str) -> Any:
    """The capsule of the handler through which XLA calls a routine, such as "sgetrf"."""
    lapack.prepare_lapack_call(routine[1:], np.float32)  # It loads the library.
    handlers = {name: capsule for name, capsule, _ in lapack.registrations()["cpu"]}
    return handlers[f"lapack_{routine}_ffi"]
