"""What to try next, for a line and for a whole call."""

import collections
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from graphlab.calling.flattening import FlatCall
from graphlab.calling.selection import Key
from graphlab.graph import Const, Graph, Value, flops, ops
from graphlab.measure.labels import Placed
from graphlab.measure.sharing import Charge, total_seconds
from graphlab.measure.timing import Comparison

_MOSTLY = 0.4
_NEAR_THE_LIMIT = 0.6
_LONG_SUM = 32  # A product that sums fewer terms gains nothing from a narrower type.
_DISPATCH_SECONDS = 1e-5


class Weights:
    """The argument that looks like a model's weights, if any, and the work that needs only it.

    It has the most arrays, or else is the right operand of the most products. An argument whose
    arrays the call returns again, as in a training step, is not expected to stay the same.
    """

    def __init__(
        self, fn: Callable[..., Any], call: FlatCall, graph: Graph, places: Sequence[Placed]
    ) -> None:
        owners: dict[Value, Key | None] = dict(zip(graph.inputs, call.owners, strict=True))
        votes = collections.Counter[Key]()
        for place in (place for place in places if not place.node.bodies):
            read = {owners.get(value) for value in place.reads if not isinstance(value, Const)}
            owners.update(dict.fromkeys(place.writes, read.pop() if len(read) == 1 else None))
            if place.node.op in ops.PRODUCTS and (right := owners.get(place.reads[-1])) is not None:
                votes[right] += 1
        arrays = collections.Counter(call.owners)
        key = max(arrays, key=lambda key: (arrays[key], votes[key]), default=None)
        types = {value.aval for value in graph.inputs if owners[value] == key}
        updated = types <= {value.aval for value in graph.outputs}
        likely = key is not None and len(arrays) > 1 and (votes[key] or arrays[key] > 1)
        self._values = {v for v in owners if owners[v] == key} if likely and not updated else set()
        self._spelling = _parameter(fn, key)

    def advice(self, charges: Sequence[Charge]) -> list[str]:
        def is_fixed(value: Value) -> bool:
            return value in self._values or isinstance(value, Const)

        def needs_only_weights(place: Placed) -> bool:
            return all(map(is_fixed, place.reads)) and not self._values.isdisjoint(place.reads)

        def multiplies_weights(place: Placed) -> bool:
            return place.node.op in ops.PRODUCTS and not self._values.isdisjoint(place.reads)

        start = f"If that argument stays the same between calls, pass freeze={self._spelling}"
        if _fraction(charges, needs_only_weights) >= _MOSTLY:
            return [f"Most of this depends on one argument alone. {start}, to compute it once."]
        if _fraction(charges, multiplies_weights) >= _MOSTLY:
            return [f"The weights are an argument. {start}, so that they can be laid out once."]
        return []


def _parameter(fn: Callable[..., Any], key: Key | None) -> str:
    """An argument as `freeze=` takes it: by name if it has one."""
    code = getattr(inspect.unwrap(fn), "__code__", None) if inspect.isfunction(fn) else None
    named = code is not None and isinstance(key, int) and key < code.co_argcount
    return repr(code.co_varnames[key] if named else key)  # type: ignore[union-attr]


def _fraction(charges: Sequence[Charge], picks: Callable[[Placed], bool]) -> float:
    picked = total_seconds(charge for charge in charges if charge.place and picks(charge.place))
    return picked / (total_seconds(charges) or 1.0)


def for_line(
    charges: Sequence[Charge], weights: Weights, choices: Sequence[str], utilisation: float | None
) -> list[str]:
    """`choices` are the rules whose form on this line was picked by the cost model."""

    def is_wide_product(place: Placed) -> bool:
        node = place.node
        is_product = node.op in ops.PRODUCTS and node.output.dtype == "float32"
        groups = (node.params.get(f"{kind}_group_count", 1) for kind in ("feature", "batch"))
        return is_product and max(groups) == 1 and flops(node) >= 2 * _LONG_SUM * node.output.size

    said = weights.advice(charges)
    if _fraction(charges, is_wide_product) >= _MOSTLY:
        said.append(
            "graphlab.quantize(fn, *args) times these float32 products in bfloat16 and int8, "
            "within a tolerance that you set."
        )
    if choices:
        said.append(
            f"graphlab.tune(fn, *args) times the other forms of {', '.join(choices)}, which were "
            "only estimated."
        )
    if _fraction(charges, lambda place: "callback" in place.node.op) >= _MOSTLY:
        said.append("This calls back into Python. Write it in JAX, or call it less often.")
    if not said and utilisation is not None and utilisation >= _NEAR_THE_LIMIT:
        said.append("Only less work, or a narrower dtype, can make this much faster.")
    return said


def for_call(times: Comparison) -> list[str]:
    ours, said = times.timings[1], []
    if times.latency(ours.name).value < _DISPATCH_SECONDS:
        said.append(
            "A call this short is mostly JAX's dispatch, which no rewrite changes. Give each call "
            "more work, with jax.vmap or lax.scan."
        )
    if times.speedup(ours.name).high < 1:
        said.append(
            f"{ours.name} is slower here. graphlab.tune(fn, *args) keeps only what measures "
            "faster than jax.jit."
        )
    return said
