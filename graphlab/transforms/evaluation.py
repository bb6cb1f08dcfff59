"""Running constant nodes with XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from graphlab.analysis.views import is_reshape
from graphlab.graph import Const, Graph, Node, Target, Value, compat
from graphlab.graph.builder import inline_calls
from graphlab.graph.interning import held_once
from graphlab.graph.values import SMALL_CONSTANT

Evaluator = Callable[[compat.Jaxpr, Any], Sequence[Any]]
_WORTH_OPTIMISING = 2**28
_WORTH_FETCHING = 2**16
_CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")


class Folded(Const):
    """A constant that was computed ahead of time, and so takes memory beside the program's own."""


def evaluate_with_xla(jaxpr: compat.Jaxpr, device: Any) -> Sequence[Any]:
    """Run a jaxpr that has no inputs on `device`, in one compilation.

    Its constants go in as arguments, so XLA compiles quickly and folds nothing by other rules.
    Like XLA's own folding, a quick one does not turn a quotient into a product.
    The results are not committed to the device.
    """
    consts = [
        jax.device_get(data) if isinstance(data, jax.Array) and compat.is_committed(data) else data
        for data in jaxpr.consts
    ]
    small = sum(v.aval.size for eqn in jaxpr.eqns for v in eqn.outvars) < _WORTH_OPTIMISING
    as_written = {**compat.QUICK_CPU_COMPILATION, "xla_disable_hlo_passes": "algsimp"}
    options = as_written if small and device.platform == "cpu" else None
    run = jax.jit(lambda held: jax.core.eval_jaxpr(jaxpr.jaxpr, held), compiler_options=options)
    with jax.default_device(device), jax.debug_nans(False), jax.debug_infs(False):
        with jax.transfer_guard("allow"), jax.disable_jit(False):
            return list(run(consts))


def evaluate(
    nodes: Sequence[Node], wanted: Sequence[Value], evaluator: Evaluator, target: Target
) -> list[Const]:
    """The constants for `wanted`, which `nodes` compute from constants alone."""
    if all(is_reshape(node) and node.output.size <= _WORTH_FETCHING for node in nodes):
        if (reshaped := _reshaped(nodes)) is not None:
            return [reshaped[value] for value in wanted]
    with compat.eagerly():
        graph = _off_the_mesh(Graph((), tuple(nodes), tuple(wanted)))
        # No derivative is taken here, and JAX would lower each such call as a function of its own.
        while not graph.ops.isdisjoint(_CUSTOM_CALLS):
            graph = inline_calls(graph, lambda node: node.op in _CUSTOM_CALLS)
        if any(map(_may_divide_by_zero, graph.walk())):
            graph = graph.map(_with_hidden_divisor)
        jaxpr = graph.to_jaxpr()
        results = list(evaluator(jaxpr, _device(target)))
        if len(results) != len(wanted):
            raise TypeError(f"The evaluator gave {len(results)} results, not {len(wanted)}.")
        return [_constant(result, value) for result, value in zip(results, wanted, strict=True)]


def _may_divide_by_zero(node: Node) -> bool:
    if node.op not in ("div", "rem") or node.output.dtype.kind not in "iu":
        return False
    divisor = node.inputs[1]
    return not (isinstance(divisor, Const) and divisor.numpy().all())


def _with_hidden_divisor(node: Node, *operands: Any) -> Any:
    """JAX 0.10 kills the process when it compiles a constant integer over a constant zero."""
    if not _may_divide_by_zero(node):
        return None
    return node(operands[0], jax.lax.optimization_barrier(operands[1]))


def _reshaped(nodes: Sequence[Node]) -> dict[Value, Const] | None:
    """The results of reshapes, which need no compilation; None if one holds random keys."""
    known: dict[Value, Const] = {}
    for node in nodes:
        source = known.get(node.inputs[0], node.inputs[0])
        if not (isinstance(source, Const) and source.is_numeric):
            return None
        known[node.output] = _constant(source.numpy().reshape(node.output.shape), node.output)
    return known


def _device(target: Target) -> Any:
    """The target's device; the default one when only a platform that is not here was named."""
    if target.device is not None:
        return target.device
    present = target.platform in ("cpu", jax.default_backend())
    return jax.local_devices(backend=target.platform if present else None)[0]


def _constant(result: Any, value: Value) -> Const:
    shape, dtype = getattr(result, "shape", None), getattr(result, "dtype", type(result))
    if (shape, dtype) != (value.shape, value.dtype):
        raise TypeError(f"The evaluator gave {dtype} of shape {shape} for a {value}.")
    if isinstance(result, jax.Array) and value.size > SMALL_CONSTANT:
        result = held_once(result)
    constant = Folded(value.aval, result)
    on_device = isinstance(result, jax.Array) and value.shape
    if constant.is_numeric and not (
        on_device and jax.typeof(result).weak_type == value.aval.weak_type
    ):
        return Folded(value.aval, compat.typed_array(result, value.aval))
    return constant


def _off_the_mesh(graph: Graph) -> Graph:
    """The same computation for one device. Constants are the same on all devices of a mesh."""
    nodes = []
    for node in graph.nodes:
        unplaced = {name: None for name in ("sharding", "out_sharding") if node.params.get(name)}
        if unplaced or not node.mesh.empty:
            node = node.replace(
                params={**node.params, **unplaced},
                ctx=compat.context_without_mesh(node.ctx),
                bodies=tuple(map(_off_the_mesh, node.bodies)),
            )
        nodes.append(node)
    return graph.replace(nodes=tuple(nodes))
