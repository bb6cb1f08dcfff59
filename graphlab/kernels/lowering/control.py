"""Calls, loops and branches."""

from collections.abc import Sequence
from typing import TypeVar

from graphlab.analysis.bodies import running_bodies
from graphlab.graph import Graph, Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Branch, While, point
from graphlab.kernels.lowering.reductions import reduction
from graphlab.kernels.lowering.table import Lowering, lowers
from graphlab.kernels.lowering.tensors import Tensor, choose, scalar_types
from graphlab.kernels.lowering.views import row
from graphlab.targets import Machine

T = TypeVar("T")
_MIXING = "concatenate", "pad"
_LONGEST_DOUBLED = 64
"""Nodes in a body that is worth compiling twice."""


@lowers("jit closed_call call eval_jaxpr", when=lambda node: node.fused or node.is_plain_call)
@lowers("custom_jvp_call custom_vjp_call custom_vmap_call remat2")
def _call(writer: Lowering, node: Node, *operands: Tensor) -> list[Tensor]:
    return writer.graph(node.bodies[0], operands)


def solver_of(node: Node, operands: Sequence[T]) -> tuple[Graph, Sequence[T]]:
    """The body that a `custom_linear_solve` runs, and those of the operands that it takes."""
    counts = node.params["const_lengths"]
    own = operands[sum(counts[:2]) : sum(counts[:3])]
    return running_bodies(node)[0], [*own, *operands[sum(counts) :]]


@lowers("custom_linear_solve")
def _linear_solve(writer: Lowering, node: Node, *operands: Tensor) -> list[Tensor]:
    return writer.graph(*solver_of(node, operands))


def _advance(writer: Lowering, carries: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """All the results are copied before any carry is overwritten, since they may read it."""
    changed = [(old, new) for old, new in zip(carries, results, strict=True) if old is not new]
    for old, new in [(old, writer.copy(new)) for old, new in changed]:
        writer.assign(old, new)


def _is_large_stencil(scan: Node, machine: Machine) -> bool:
    """Whether a short step mixes neighbours in a carry that is dear to copy.

    Such a step cannot work in place. Two in a row can go to another buffer and back.
    """
    body = list(scan.bodies[0].walk())
    carried = sum(value.nbytes for value in scan.outputs[: scan.params["num_carry"]])
    mixes = any(node.op in _MIXING and 4 * node.output.nbytes >= carried for node in body)
    return mixes and carried > machine.l2_bytes / 4 and len(body) <= _LONGEST_DOUBLED


@lowers("scan")
def _scan(writer: Lowering, node: Node, *operands: Tensor) -> list[Tensor]:
    first, count, length = (node.params[name] for name in ("num_consts", "num_carry", "length"))
    consts, rows = (
        [*map(writer.shared, xs)] for xs in (operands[:first], operands[first + count :])
    )
    carries = [writer.copy(x) for x in operands[first : first + count]]
    stacks = [writer.new(value.shape, scalar_types(value.dtype)) for value in node.outputs[count:]]

    def run(step: Expr, state: Sequence[Tensor]) -> list[Tensor]:
        step = length - 1 - step if node.params["reverse"] else step
        results = writer.graph(node.bodies[0], [*consts, *state, *(row(x, 0, step) for x in rows)])
        for stack, result in zip(stacks, results[count:], strict=True):
            at = point(result.shape)
            writer.define(at, stack, (step, *at), result.read(at))
        return results[:count]

    if length % 2 or not _is_large_stencil(node, writer.machine):
        with writer.loop(length) as step:
            _advance(writer, carries, run(step, carries))
        return [*carries, *stacks]
    with writer.loop(length // 2) as pair:
        between = [writer.shared(x) for x in run(pair * 2, carries)]
        _advance(writer, carries, run(pair * 2 + 1, between))
    return [*carries, *stacks]


@lowers("while")
def _while(writer: Lowering, node: Node, *operands: Tensor) -> list[Tensor]:
    first = node.params["cond_nconsts"]
    last = first + node.params["body_nconsts"]
    consts = [writer.shared(x) for x in operands[:last]]
    carries = [writer.copy(x) for x in operands[last:]]
    batch = node.bodies[0].outputs[0].shape
    with writer.block() as test:
        (running,) = map(writer.shared, writer.graph(node.bodies[0], [*consts[:first], *carries]))
        any_running = reduction(writer, "or", (), batch, lambda _, at: running.read(at), ex.BOOL)
        flag = writer.stored(any_running if batch else running)

    def unless_finished(old: Tensor, new: Tensor) -> Tensor:
        return Tensor(
            old.shape,
            lambda at: choose(running.read(at[: len(batch)]), new.read(at), old.read(at)),
            1,
        )

    with writer.block() as body:
        results = writer.graph(node.bodies[1], [*consts[first:], *carries])
        if batch:
            results = [
                o if o is n else unless_finished(o, n)
                for o, n in zip(carries, results, strict=True)
            ]
        _advance(writer, carries, results)
    writer.append(While((test, body), bool(batch), flag=flag.buffers[0]))
    return carries


@lowers("platform_index")
def _platform_index(writer: Lowering, node: Node) -> Tensor:
    platforms = node.params["platforms"]
    return Tensor(
        (), lambda _: ex.const(next(i for i, on in enumerate(platforms) if not on or "cpu" in on))
    )


@lowers("cond")
def _cond(writer: Lowering, node: Node, index: Tensor, *operands: Tensor) -> list[Tensor]:
    branches = running_bodies(node)
    if len(branches) == 1:
        return writer.graph(branches[0], operands)
    flag, operands = writer.compute((), index.read), tuple(map(writer.shared, operands))
    results = [writer.new(value.shape, scalar_types(value.dtype)) for value in node.outputs]
    bodies = []
    for branch in branches:
        with writer.block() as body:
            _advance(writer, results, writer.graph(branch, operands))
        bodies.append(body)
    writer.append(Branch(tuple(bodies), flag=flag.buffers[0]))
    return results
