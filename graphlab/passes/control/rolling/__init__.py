"""Python loops that were unrolled by tracing, as scans again. XLA compiles those far sooner."""

import functools
from collections.abc import Callable

import jax.numpy as jnp

from graphlab.graph import Builder, Graph, Value, current_target, drop_unused, recursive
from graphlab.passes.control.rolling.blocks import Blocks, Flow, as_steps, tokens
from graphlab.passes.control.rolling.emitting import emit_scan, join_rows, varies
from graphlab.passes.control.rolling.repeats import Repeat, find_repeats
from graphlab.passes.control.rolling.stacks import Stacks

_LOOSE_BYTES = 4096
_STACKED_BYTES = 32 * 2**20

Objection = Callable[[Blocks, Stacks], str | None]


@recursive
def roll_repeats(graph: Graph) -> Graph:
    """Turn a few or more repeated blocks of nodes into a scan. Exact."""
    return _roll(graph, fewest=3, shortest=12, objection=lambda blocks, stacks: None)


@recursive
def roll_long_repeats(graph: Graph) -> Graph:
    """Turn thirty or more repeats of one layer into a scan, if that copies little. Exact."""
    return _roll(graph, fewest=30, shortest=192, objection=_costs_something)


def _costs_something(blocks: Blocks, stacks: Stacks) -> str | None:
    times = blocks.repeat.times
    for position in range(blocks.repeat.period):
        if len({blocks.node(step, position).scope for step in range(times)}) > 1:
            return "its steps are different layers, which would lose their paths"
    loose = sum(stacks.loose_bytes(c) for c in set(blocks.columns.values()) if varies(c)) // times
    if loose > _LOOSE_BYTES:
        return f"each step would copy {loose:,} bytes of its own operands; stack them beforehand"
    nodes = [blocks.node(0, position) for position in range(blocks.repeat.period)]
    # Unrolled, XLA recomputes cheap results where they are read, but not those of products.
    kept = any(node.op in ("dot_general", "conv_general_dilated") for node in nodes)
    added = sum(
        nodes[position].outputs[index].nbytes * (times - kept * len(read))
        for (position, index), read in blocks.stacked.items()
    )
    return f"its results would take {added:,} bytes to stack" if added > _STACKED_BYTES else None


def _roll(graph: Graph, fewest: int, shortest: int, objection: Objection) -> Graph:
    if len(graph.nodes) < shortest or current_target().sharded:
        return graph
    loops = {blocks.repeat.start: blocks for blocks in _loops(graph, fewest, shortest)}
    if not loops:
        return graph
    scanned = {v for blocks in loops.values() for column in blocks.columns.values() for v in column}
    builder, resume = Builder(graph), 0
    stacks = Stacks(builder)
    for position, node in enumerate(graph.nodes):
        blocks = loops.get(position)
        if blocks and _shrinks(graph, blocks, scanned):
            if reason := objection(blocks, stacks):
                builder.decline("roll_loops", node, reason)
            else:
                emit_scan(blocks, stacks)
                resume = blocks.repeat.stop
        if position < resume or join_rows(node, stacks):
            continue
        stacks.cut(node.inputs, node)
        if node.op == "unstack" and len(scanned.intersection(node.outputs)) >= fewest:
            moved = functools.partial(jnp.moveaxis, source=node.params["axis"], destination=0)
            stacks.add(builder.emit(moved, node.inputs, node)[0], enumerate(node.outputs))
        else:
            builder.keep(node)
    if not resume:
        return graph.with_notes(builder.notes)
    stacks.cut(graph.outputs, graph.nodes[-1])
    return drop_unused(builder.finish())


def _shrinks(graph: Graph, blocks: Blocks, scanned: set[Value]) -> bool:
    """Whether the scan saves more nodes than it takes to cut out the rows that are read alone."""
    # Joining rows is free, unless cutting them out is all that the blocks do.
    ops = {blocks.node(0, position).op for position in range(blocks.repeat.period)}
    joins = () if ops <= {"slice", "squeeze"} else ("stack", "concatenate")

    def is_read_alone(value: Value) -> bool:
        return graph.returns(value) or not (value in scanned or graph.users(value)[-1].op in joins)

    cuts = sum(
        is_read_alone(blocks.node(block, position).outputs[index])
        for (position, index), read in blocks.stacked.items()
        for block in read
    )
    return 2 * cuts < blocks.repeat.period * (blocks.repeat.times - 1)


def _loops(graph: Graph, fewest: int, shortest: int) -> list[Blocks]:
    """The longest stretches that are loops. None overlap."""
    pending = find_repeats(tokens(graph), fewest)[::-1]
    if not pending:
        return []
    flow, taken, found = Flow(graph), bytearray(len(graph.nodes) + 1), []
    while pending:
        repeat = pending.pop()
        if repeat.times < fewest or repeat.stop - repeat.start < shortest:
            continue
        if (low := taken.find(1, repeat.start, repeat.stop)) >= 0:
            high = taken.find(0, low)
            pending += [repeat.within(repeat.start, low), repeat.within(high, repeat.stop)]
        elif blocks := _as_loop(flow, repeat, fewest):
            found.append(blocks)
            start, stop = blocks.repeat.start, blocks.repeat.stop
            taken[start:stop] = b"\1" * (stop - start)
            pending.append(repeat)
    return found


def _as_loop(flow: Flow, repeat: Repeat, fewest: int) -> Blocks | None:
    """One step may be several blocks that look alike but read different values."""
    best, covered = None, 0
    for group in range(1, min(4, repeat.times // fewest) + 1):
        grouped = Repeat(repeat.start, repeat.period * group, repeat.times // group)
        blocks = as_steps(flow, grouped, fewest)
        if blocks and blocks.repeat.times * group > covered:
            best, covered = blocks, blocks.repeat.times * group
        if 2 * covered >= repeat.times:
            break
    return best
