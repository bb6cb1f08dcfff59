"""Updates that touch a small part of an array, written so that XLA can make them in place.

Each of these forms builds a second array of the whole size and then passes over both. The
replacement writes into the old array, which pays only if nothing else reads that afterwards.
"""

from typing import Any

from jax import lax

from graphlab.analysis.views import uniform
from graphlab.graph import Node, Value
from graphlab.rewriting import NO_MATCH, Decline, Match, Op, Operand, rule
from graphlab.rewriting.operands import counts_along
from graphlab.transforms.slicing import clamped, reads_elsewhere
from graphlab.transforms.storing import stored

_SMALLEST_ARRAY = 1024
_LARGEST_SHARE = 8
_ADDS = ("add", "add_any")

Plan = dict[str, Any] | Decline


def _writing(match: Match, update: Value, old: Value, *others: Value) -> dict[str, Any]:
    operands = [Operand.of(match.graph, value) for value in (old, *others)]
    return {"operands": operands, "aliased": reads_elsewhere(match.graph, update, old)}


def _finished(update: Any, aliased: bool) -> Any:
    """An update that reads the old array is computed in full before any of it is written."""
    return stored(update) if aliased else update


def _in_place(match: Match, old: Value, part: int) -> Decline | None:
    """Whether `part` elements are a small share of `old`, which nothing needs after the match."""
    graph = match.graph
    if old.is_symbolic or old.placement or old.shape != match.root.output.shape:
        return NO_MATCH
    if old.size < max(_SMALLEST_ARRAY, _LARGEST_SHARE * part) or graph.is_constant(old):
        return NO_MATCH
    if graph.returns(old):
        return Decline("the old array is also an output")
    last = graph.users(old)[-1]
    if graph.position[last] > graph.position[match.root]:
        return Decline(f"the old array is still read by `{last.op}` at {last.source}")
    return None


def _added_patch(match: Match) -> Plan:
    add, graph = match.root, match.graph
    for old, patch in (add.inputs, add.inputs[::-1]):
        node = graph.producer(patch)
        if node is None or node.op not in ("pad", "dynamic_update_slice"):
            continue
        zeros, update = node.inputs[::-1] if node.op == "pad" else node.inputs[:2]
        if uniform(graph, zeros)[0] != 0 or patch.shape != old.shape or patch is old:
            continue
        if len(graph.users(patch)) > 1 or graph.returns(patch):
            continue
        if node.op == "pad" and any(min(c) < 0 or c[2] for c in node.params["padding_config"]):
            continue
        plan = {"patch": node, **_writing(match, update, old, *node.inputs)}
        return _in_place(match, old, update.size) or plan
    return NO_MATCH


@rule(Op(_ADDS, ...), where=_added_patch, single_device=True)
def add_in_place(patch: Node, operands: list[Any], aliased: bool) -> Any:
    """Adding an array that is zero outside one part adds to that part. -0 + 0 stays -0."""
    old, *rest = operands
    if patch.op == "pad":
        update, starts = rest[0], [low for low, _, _ in patch.params["padding_config"]]
    else:
        _, update, *starts = rest
        starts = [
            clamped(s, n - k) for s, n, k in zip(starts, old.shape, update.shape, strict=True)
        ]
    update = _finished(update, aliased)
    part = lax.dynamic_slice(old, starts, update.shape, allow_negative_indices=False)
    return lax.dynamic_update_slice(old, part + update, starts, allow_negative_indices=False)


def _masked_row(a: Operand, b: Operand, match: Match) -> Plan:
    select = match.root
    for positions, index in ((a, b), (b, a)):
        index, positions = index.unbroadcast(), positions.unbroadcast()
        wide = index.size == 1 and positions.dtype.itemsize >= 4
        axis = counts_along(positions, positions.ndim) if wide else None
        if axis is not None:
            axis += select.output.ndim - positions.ndim
            part = select.output.size // select.output.shape[axis]
            mask, old, new = select.inputs
            plan = {"index": index, "axis": axis, **_writing(match, new, old, new, mask)}
            return _in_place(match, old, part) or plan
    return NO_MATCH


@rule(
    Op("select_n", Op("eq", "a", "b"), "_old", "_new"),
    where=_masked_row,
    shares=True,
    single_device=True,
)
def select_in_place(index: Any, axis: int, operands: list[Any], aliased: bool) -> Any:
    """`where(arange(n) == i, new, old)` selects in row i alone, and writes it back. Exact."""
    # An index out of range is clamped to a row where the mask keeps the old values.
    start = clamped(index.reshape(()), operands[0].shape[axis] - 1)
    options: dict[str, Any] = {"axis": axis, "allow_negative_indices": False}
    old, new, mask = (lax.dynamic_slice_in_dim(x, start, 1, **options) for x in operands)
    row = lax.select_n(mask, old, _finished(new, aliased))
    return lax.dynamic_update_slice_in_dim(operands[0], row, start, **options)


def _spliced(match: Match) -> Plan:
    join, graph = match.root, match.graph
    if join.output.is_symbolic:
        return NO_MATCH
    axis, corner = join.params["dimension"], [0] * join.output.ndim
    sources, new = set(), []
    for piece in join.inputs:
        node = graph.producer(piece)
        cut = node and node.op == "slice" and set(node.params["strides"] or ()) <= {1}
        if cut and [*node.params["start_indices"]] == corner and len(graph.users(piece)) == 1:
            sources.add(node.inputs[0])
        else:
            new.append((piece, corner[axis]))
        corner[axis] += piece.shape[axis]
    if len(sources) != 1 or len(new) != 1:
        return NO_MATCH
    (old,), ((piece, start),) = sources, new
    plan = {"axis": axis, "start": start, **_writing(match, piece, old, piece)}
    return _in_place(match, old, piece.size) or plan


@rule(Op("concatenate", ...), where=_spliced, single_device=True)
def splice_in_place(axis: int, start: int, operands: list[Any], aliased: bool) -> Any:
    """`concatenate([old[:i], new, old[j:]])` writes `new` into `old`. Exact."""
    return lax.dynamic_update_slice_in_dim(
        operands[0], _finished(operands[1], aliased), start, axis
    )
