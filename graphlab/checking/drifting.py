"""`layer_drift`: where two versions of a program part ways.

A pass may move a step into the next layer, or turn an array around. So each result of a layer is
held against the nearest of that layer's results in the other version, and of the few values that
follow them.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from graphlab.checking.capturing import values_of
from graphlab.checking.differences import Array, drift, gaps, largest, on_host
from graphlab.checking.programs import two_versions
from graphlab.checking.stepping import running_bodies, running_nodes, unshared
from graphlab.columns import aligned
from graphlab.graph import Graph, Hit, Node, Value
from graphlab.graph.display import Displayed

_NODES_AFTER = 4
_MAX_RANK, _MAX_TURNS = 5, 24
_UNRELATED, _VANISHES = 0.1, 20
"""A drift past the first, which is so many times any later one, is that of another value."""

Naming = Callable[[Node], str]


@dataclasses.dataclass(frozen=True)
class LayerDrift:
    """The largest difference in a layer's results, relative to their largest magnitude.

    `drift` is None if the other version does not compute them, and infinite if a NaN has come or
    gone. In a loop, `by_step` has the drift at each step.
    """

    layer: str
    node: Node
    drift: float | None
    by_step: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Drift(Displayed):
    """The `layers` in running order, and the drift of the program's own `outputs`.

    A layer that the program comes back to has a row each time; `record[path]` is its worst.
    """

    layers: tuple[LayerDrift, ...]
    outputs: float

    def __getitem__(self, layer: str) -> LayerDrift:
        if rows := [row for row in self.layers if row.layer == layer]:
            return _worst(rows)
        raise KeyError(f"There is no layer {layer!r}, only {[row.layer for row in self.layers]}.")

    def first(self, tolerance: float = 1e-4) -> LayerDrift | None:
        """The first layer that drifts by more than `tolerance`."""
        return next((row for row in self.layers if (row.drift or 0) > tolerance), None)

    def rows(self) -> list[tuple[str, str, str]]:
        """A header, then each layer with its line and its drift, as text."""

        def figure(row: LayerDrift) -> str:
            if row.drift is None:
                return "no counterpart"
            worst = f" at step {np.argmax(row.by_step)}" if row.drift and row.by_step else ""
            return f"{row.drift:.2g}{worst}"

        layers = [(row.layer, str(row.node.source), figure(row)) for row in self.layers]
        return [("layer", "line", "drift"), *layers, ("the outputs", "", f"{self.outputs:.2g}")]

    def __repr__(self) -> str:
        return aligned(self.rows(), "<<>")


def layer_drift(
    before: Any, after: Any, /, *args: Any, depth: int | None = None, **options: Any
) -> Drift:
    """Run two versions of a program on `args`, and compare them layer by layer.

    `after` is a pass or a pipeline, or like `before` a function, a module, a jaxpr or a graph.
    `depth` keeps that many levels of each path. Code outside any scope goes by its source line.

    >>> def model(x, tanh=jnp.tanh):
    ...     return jax.named_scope("second")(tanh)(jax.named_scope("first")(jnp.sin)(x))
    >>> found = graphlab.layer_drift(model, lambda x: model(x, lambda y: y - y**3 / 3), 0.3)
    >>> found["first"].drift, found.first().layer
    (0.0, 'second')
    """
    if depth is not None and depth < 1:
        raise ValueError(f"depth counts the levels of a path from 1; it cannot be {depth}.")
    (old, old_args), (new, new_args), hits = two_versions(before, after, args, options)
    if [v.shape for v in old.outputs] != [v.shape for v in new.outputs]:
        raise TypeError(f"One version gives {[*old.outputs]}, and the other {[*new.outputs]}.")

    def name(node: Node) -> str:
        layer = "/".join(node.scope.split("/")[:depth]) or str(node.source)
        return layer + " (backward)" * node.is_backward

    old, new = unshared(old), unshared(new)
    results = list(_layer_results(old, name))
    expected = values_of(old, old_args, {node for node, _ in results})
    actual = values_of(new, new_args, list(running_nodes(new)))
    order, nearby = list(actual), dict[str, dict[Node, None]]()
    leaving = {node for node, _ in _layer_results(new, name)}
    for at, node in enumerate(order):
        if node in leaving:
            following = order[at + 1 : at + 1 + _NODES_AFTER]
            near = [node, *(other for other in following if name(other) != name(node))]
            nearby.setdefault(name(node), {}).update(dict.fromkeys(near))

    visits = []
    ran = (result for result in results if result[0] in expected)
    for layer, own in itertools.groupby(ran, lambda result: name(result[0])):
        pairs = (zip(n.outputs, actual[n], strict=True) for n in nearby.get(layer, order))
        candidates = [on_host(x) for pair in pairs for value, x in pair if _is_float(value)]
        limit = _UNRELATED if layer not in nearby else math.inf
        rows = []
        for node, index in own:
            want, is_looped = on_host(expected[node][index]), bool(expected.steps[node].size)
            errors = _nearest(_in_any_layout(want, candidates))
            if errors is None and is_looped:
                errors = _nearest(_in_common_steps(want, candidates))
            if errors is None or errors.max() > limit:
                rows.append(LayerDrift(layer, node, None))
                continue
            steps = errors.reshape(len(errors), -1).max(1) if is_looped else ()
            rows.append(LayerDrift(layer, node, float(errors.max()), tuple(map(float, steps))))
        visits.append(rows)
    outputs = drift(expected.results, actual.results)
    return Drift(_less_the_unrelated(visits, _merged_layers(hits, name), outputs), outputs)


def _less_the_unrelated(
    visits: Sequence[Sequence[LayerDrift]], merged: Collection[str], outputs: float
) -> tuple[LayerDrift, ...]:
    """The worst result of each visit to a layer, of those that the other version still has.

    Where a rewrite has merged nodes, a large drift that leaves no trace later is not one.
    """
    layers, later = [], outputs
    for rows in reversed(visits):
        limit = max(_UNRELATED, _VANISHES * later) if rows[0].layer in merged else math.inf
        gone = LayerDrift(rows[0].layer, rows[0].node, None)
        layers.append(_worst([gone if (row.drift or 0) > limit else row for row in rows]))
        later = max(later, layers[-1].drift or 0)
    return tuple(reversed(layers))


def _worst(rows: Sequence[LayerDrift]) -> LayerDrift:
    return max(rows, key=lambda row: -1 if row.drift is None else row.drift)


def _is_float(value: Value) -> bool:
    return value.is_array and bool(value.size) and bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _layer_results(graph: Graph, name: Naming) -> Iterator[tuple[Node, int]]:
    """Each result that leaves its layer, as a node and the index of one of its outputs."""

    def is_whole(node: Node) -> bool:
        inner = (n for body in running_bodies(node) for n in running_nodes(body))
        is_loop = node.op in ("scan", "while")
        return not is_loop and all(name(n) == name(node) for n in inner)

    whole = set(filter(is_whole, graph.nodes))
    for node in graph.nodes:
        if node not in whole:
            for body in running_bodies(node):
                yield from _layer_results(body, name)
            continue
        for index, value in enumerate(node.outputs):
            # What a layer saves for the backward pass is its own affair.
            readers = (n for n in graph.users(value) if n.is_backward == node.is_backward)
            stays = all(n in whole and name(n) == name(node) for n in readers)
            if _is_float(value) and not graph.is_constant(value):
                if graph.returns(value) or not stays:
                    yield node, index


def _merged_layers(hits: Sequence[Hit], name: Naming) -> set[str]:
    """The layers that had nodes in a rewrite of several at once."""
    replaced = ([*Graph((), hit.before, ()).walk()] for hit in hits)
    return {name(node) for nodes in replaced if len(nodes) > 1 for node in nodes}


def _nearest(pairs: Iterable[tuple[Array, Array]]) -> Array | None:
    """The drift of each element in the nearest of the pairs, if there is any."""
    apart = (gaps(want, got) / (largest(want) or 1.0) for want, got in pairs)
    return min(apart, key=lambda gap: (np.isinf(gap).sum(), gap.max()), default=None)


def _in_any_layout(want: Array, candidates: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    fitting = (got for got in candidates if got.size == want.size)
    return ((want, turned) for got in fitting for turned in _turns(got, want))


def _in_common_steps(want: Array, candidates: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """For a `while` loop that goes round more or less often in the other version."""
    fitting = (got for got in candidates if got.ndim and got.shape[1:] == want.shape[1:])
    return ((want[: len(got)], got[: len(want)]) for got in fitting)


def _turns(got: Array, want: Array) -> Iterator[Array]:
    """`got` in the shape of `want`: as it lies, and with its axes in each order that fits."""
    yield got.reshape(want.shape)
    got, shape = got.squeeze(), want.squeeze().shape
    if sorted(got.shape) == sorted(shape) and got.ndim <= _MAX_RANK:
        orders = itertools.islice(itertools.permutations(range(got.ndim)), 1, None)
        turned = (got.transpose(order) for order in orders)
        fitting = (array.reshape(want.shape) for array in turned if array.shape == shape)
        yield from itertools.islice(fitting, _MAX_TURNS)
