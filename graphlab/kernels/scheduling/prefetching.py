"""Fetching a product's next panel of weights from memory, while the rows pass over this one.

Left to the processor, the first rows would wait for the whole panel, and the others for nothing.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Access, Buffer, Nest
from graphlab.kernels.scheduling.loops import Loops, Span, address
from graphlab.kernels.scheduling.memory import ALIGNMENT
from graphlab.targets import Machine


class Prefetch(NamedTuple):
    """An element to ask for in each step of a reduction. It need not lie within the buffer."""

    buffer: Buffer
    multiples: dict[Expr, int]
    offset: int


def _is_far(buffer: Buffer, machine: Machine) -> bool:
    """Whether a buffer is likely to come from beyond the core's own caches."""
    return buffer.nbytes > (machine.l2_bytes if buffer.is_scratch else machine.l1_bytes)


def _panels_and_rows(multiples: dict[Expr, int], loops: Loops) -> tuple[int, list[Span]]:
    """How far on the next panel lies, and the loops that pass over one panel."""
    rows: list[Span] = []
    for span in reversed(loops.parallel):
        if span.extent > span.step:
            if span.axis in multiples:
                return multiples[span.axis] * span.step, rows
            rows.append(span)
    own = {span.axis for span in (*loops.parallel, *loops.reduced)}
    return min((n for atom, n in multiples.items() if atom not in own), default=0), rows


def _for_operand(access: Access, loops: Loops, width: int) -> Iterator[Prefetch]:
    """Each pass fetches its own share of the next panel, whose steps are `width` elements wide."""
    (multiples, offset), inner = address(access), loops.reduced[-1]
    distance, rows = _panels_and_rows(multiples, loops)
    if not (distance and rows) or inner.step > 1:
        return
    number, passes = ex.const(0), 1
    for span in rows:
        number += (span.axis + (span.step - 1)) // span.step * passes
        passes *= -(-span.extent // span.step)
    line = ALIGNMENT // access.buffer.dtype.itemsize
    share = -(-width // passes)
    if multiples.get(inner.axis) == width:  # The steps are adjacent, so a share is a run of them.
        multiples[inner.axis], start = share, number * -(-inner.extent * width // passes)
    else:
        start = number * math.ceil(share / line) % -(-width // line) * line
    terms, constant = ex.terms(start)
    for atom, factor in terms.items():
        multiples[atom] = multiples.get(atom, 0) + factor
    for within in range(0, share, line):
        yield Prefetch(access.buffer, multiples, offset + distance + constant + within)


def plan_prefetches(nest: Nest, loops: Loops, machine: Machine) -> list[Prefetch]:
    vector = next((span for span in loops.parallel if span.axis is loops.vector), None)
    if not (loops.hot and loops.reduced and vector) or nest.count is not None:
        return []
    own = {*nest.axes, *nest.reduced}
    return [
        prefetch
        for load in nest.exprs
        if load.op == "load"
        and not load.axes.isdisjoint(nest.reduced)
        and own.isdisjoint(ex.axes_of(load.args))
        and address(load.attr)[0].get(vector.axis) == 1
        and _is_far(load.attr.buffer, machine)
        for prefetch in _for_operand(load.attr, loops, vector.step)
    ]
