"""Writing repeated blocks as one scan."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.graph import Hit, Node, Value, scopes
from graphlab.graph.editing import standing_for
from graphlab.graph.keys import value_key
from graphlab.passes.control.rolling.blocks import Blocks, Link, Slot, window
from graphlab.passes.control.rolling.stacks import Stacks


def varies(column: Sequence[Value]) -> bool:
    first = value_key(column[0])
    return any(value is not column[0] and value_key(value) != first for value in column)


def emit_scan(blocks: Blocks, stacks: Stacks) -> None:
    """Append the scan that stands for `blocks` to the graph that `stacks` is building."""
    builder, start = stacks.builder, len(stacks.builder.nodes)
    repeat, carries = blocks.repeat, blocks.carries or {}
    before = blocks.flow.nodes[repeat.start : repeat.stop]
    at = standing_for(before)
    scanned = [column for column in dict.fromkeys(blocks.columns.values()) if varies(column)]
    fixed = list(dict.fromkeys(c[0] for c in blocks.columns.values() if c not in scanned))
    # A backward pass reads the forward pass's rows from the end: so does a reverse scan.
    ends = [[stacks.rows[v][1] for v in c[1:-1] if v in stacks.rows][:2] for c in scanned]
    reverse = sum(a - b for a, b in (pair for pair in ends if len(pair) == 2)) > 0
    order = slice(None, None, -1 if reverse else 1)
    windows = {
        position: np.asarray(starts[order], np.int32)
        for position in range(repeat.period)
        if len(set(starts := [window(node) for node in blocks.nodes(position)])) > 1
    }
    stacks.cut([*fixed, *carries.values()], at)
    operands = [*fixed, *carries.values(), *(stacks.stack(c[order], at) for c in scanned)]

    def scan(*arrays: Any) -> Any:
        outside = dict(zip(fixed, arrays, strict=False))

        def step(carry: list[Any], row: Any) -> tuple[list[Any], list[Any]]:
            known = dict(zip(carries, carry, strict=True))
            sliced = dict(zip(scanned, row[0], strict=True))
            given = {
                slot: sliced[column] if column in sliced else outside[column[0]]
                for slot, column in blocks.columns.items()
            }
            _run_block(blocks, known, given, row[1], len(at.name_stack))
            shifted = [known[Link(link.source, link.lag - 1)] for link in carries]
            return shifted, [known[Link(slot, 0)] for slot in blocks.stacked]

        split = len(fixed) + len(carries)
        rows = arrays[split:], {position: _moving(starts) for position, starts in windows.items()}
        return lax.scan(step, list(arrays[len(fixed) : split]), rows, repeat.times, reverse=reverse)

    results = builder.emit(scan, operands, at)
    for ((position, index), lag), value in zip(carries, results, strict=False):
        builder.replace([blocks.node(repeat.times - lag, position).outputs[index]], [value], at)
    for (position, index), stack in zip(blocks.stacked, results[len(carries) :], strict=True):
        stacks.add(stack, enumerate(node.outputs[index] for node in blocks.nodes(position)[order]))
    stacks.uncut.difference_update(builder.renamed)
    builder.notes.append(Hit("roll_loops", at, before, tuple(builder.nodes[start:])))


def _moving(starts: Any) -> dict[int, Any]:
    """A window's start in every step, for each axis along which it moves."""
    return {axis: column for axis, column in enumerate(starts.T) if np.ptp(column)}


def _run_block(
    blocks: Blocks,
    known: dict[Link, Any],
    given: dict[Slot, Any],
    windows: dict[int, Any],
    depth: int,
) -> None:
    """Apply one block's nodes, adding their results to `known`. The scan is `depth` scopes deep."""
    for position in range(blocks.repeat.period):
        node = blocks.node(0, position)
        slots = [(position, index) for index in range(len(node.inputs))]
        operands = [given[slot] if slot in given else known[blocks.links[slot]] for slot in slots]
        with scopes.entered(standing_for(blocks.nodes(position)).name_stack[depth:]):
            if position in windows:
                result = _at_window(node, windows[position], *operands)
            else:
                result = node(*operands)
        for index, array in enumerate([result] if len(node.outputs) == 1 else result):
            known[Link((position, index), 0)] = array


def _at_window(node: Node, moving: dict[int, Any], x: Any, padding: Any = None) -> Any:
    starts = [moving.get(axis, np.int32(start)) for axis, start in enumerate(window(node) or ())]
    if node.op == "slice":
        return lax.dynamic_slice(x, starts, node.output.shape, allow_negative_indices=False)
    padded = lax.broadcast(padding, node.output.shape)
    return lax.dynamic_update_slice(padded, x, starts, allow_negative_indices=False)


def join_rows(node: Node, stacks: Stacks) -> bool:
    """If `node` stacks or concatenates rows, take them from their stack instead. Says if it did."""
    if node.op not in ("stack", "concatenate") or len({v.shape for v in node.inputs}) > 1:
        return False
    if sum(value in stacks.uncut for value in node.inputs) < 2:
        return False
    axis = node.params["axis" if node.op == "stack" else "dimension"]
    joined = stacks.builder.emit(
        lambda rows: jnp.moveaxis(rows, 0, axis).reshape(node.output.shape),
        [stacks.stack(node.inputs, node)],
        node,
    )
    stacks.builder.replace(node.outputs, joined, node)
    return True
