"""Deciding how a program runs: its buffers and their layouts, its vectors and its tiles."""

from collections.abc import Sequence

from graphlab.kernels.ir.program import Statement
from graphlab.kernels.scheduling import coalescing
from graphlab.kernels.scheduling.cost import CostModel
from graphlab.kernels.scheduling.dead_stores import drop_dead_stores
from graphlab.kernels.scheduling.forwarding import forward_copies
from graphlab.kernels.scheduling.layouts import choose_layouts, vectorise
from graphlab.kernels.scheduling.packing import pack_operands
from graphlab.kernels.scheduling.tiling import tile
from graphlab.targets import Machine


def schedule(
    statements: list[Statement], machine: Machine, overwritten: Sequence[tuple[int, int]] = ()
) -> tuple[list[Statement], float]:
    """The program as it will be emitted, and an estimate of the seconds that it takes."""
    model = CostModel(machine)
    statements = coalescing.merge_scratch(drop_dead_stores(statements))
    choose_layouts(statements, model)
    statements = coalescing.merge_with_interface(statements)
    statements = vectorise(coalescing.overwrite_operands(statements, overwritten), model)
    return tile(pack_operands(forward_copies(statements), model), model)
