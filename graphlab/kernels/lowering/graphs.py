"""From a graph to a program: which values are stored, and how they enter and leave the kernel."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.graph import Captured, Const, Graph, Value
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.program import Buffer, Copy, Statement, load, point
from graphlab.kernels.lowering.elementwise import from_bits, to_bits
from graphlab.kernels.lowering.table import Lowering, entry_for
from graphlab.kernels.lowering.tensors import (
    Tensor,
    constant,
    filled,
    held_in,
    parts,
    scalar_types,
    whole,
)
from graphlab.targets import Machine

_DEEPEST = 48
"""Operations in a chain that is read lazily, and so recursively."""


class Lowered(NamedTuple):
    """A program, whose operands are the inputs of its graph and then the `constants`."""

    statements: list[Statement]
    constants: list[Captured]


def _external(value: Value, **position: int) -> Buffer:
    """A value as XLA holds it: the parts of an element lie along a last axis."""
    first, *rest = scalar_types(value.dtype)
    dtype = ex.integer_type(value.dtype, "u") if value.dtype == jnp.bfloat16 else first
    return Buffer((*value.shape, *[2] * len(rest)), dtype, **position)  # type: ignore[arg-type]


def _held_as(value: Value, buffer: Buffer) -> Tensor:
    """The elements of a value, from its external buffer."""
    if value.dtype == jnp.bfloat16:
        return Tensor(value.shape, lambda at: from_bits(load(buffer, at), value.dtype))
    if buffer.shape == value.shape:
        return held_in([buffer])
    return Tensor(value.shape, lambda at: whole([load(buffer, (*at, ex.const(k))) for k in (0, 1)]))


def _operand(value: Value, position: int) -> Tensor:
    return _held_as(value, _external(value, operand=position))


class _GraphLowering(Lowering):
    def __init__(self, inputs: int, machine: Machine) -> None:
        super().__init__()
        self.machine = machine
        self.inputs = inputs
        self.constants: list[Captured] = []
        self.known: dict[tuple[int, Any], Tensor] = {}

    def graph(self, graph: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
        """A value with one reader is computed where that reads it. Any other is stored."""
        uses = collections.Counter(value for node in graph.nodes for value in node.inputs)
        uses.update(graph.outputs)
        tensors: dict[Value, Tensor] = {}

        def bind(values: Sequence[Value], results: Sequence[Tensor]) -> None:
            for value, x in zip(values, results, strict=True):
                tensors[value] = self.shared(x) if uses[value] > 1 or x.depth > _DEEPEST else x

        def read(values: Sequence[Value]) -> list[Tensor]:
            return [self.constant(v) if isinstance(v, Captured) else tensors[v] for v in values]

        bind(graph.inputs, operands)
        for node in graph.nodes:
            entry = entry_for(node)
            assert entry, f"A kernel cannot hold `{node.op}`."
            results = entry.rule(self, node, *read(node.inputs))
            bind(node.outputs, [results] if isinstance(results, Tensor) else results)
        return read(graph.outputs)

    def constant(self, value: Captured) -> Tensor:
        key = id(value.data), value.aval
        if key not in self.known:
            self.known[key] = self._constant(value)
        return self.known[key]

    def _constant(self, value: Captured) -> Tensor:
        if isinstance(value, Const) and value.uniform is not None:
            return filled(value.shape, constant(value.uniform, value.dtype))
        if isinstance(value, Const) and len(scalar_types(value.dtype)) == 1:
            known = np.ascontiguousarray(value.numpy()).reshape(value.shape)
            buffer = _external(value)
            buffer.data, buffer.origin = known.view(buffer.dtype), value.data
            return dataclasses.replace(_held_as(value, buffer), known=known)
        self.constants.append(value)
        return _operand(value, self.inputs + len(self.constants) - 1)

    def result(self, value: Value, x: Tensor, position: int) -> None:
        buffer = _external(value, result=position)
        target, at = held_in([buffer]), point(value.shape)
        if buffer.shape != value.shape:
            x = self.shared(x)
            for k, part in enumerate(parts(x.read(at))):
                self.define(at, target, (*at, ex.const(k)), part)
        elif x.buffers and value.dtype != jnp.bfloat16 and buffer.size:
            self.append(Copy(x.buffers[0], buffer))
        else:
            self.define(at, target, at, to_bits(x.read(at), value.dtype))


def lower(graph: Graph, machine: Machine, overwritten: Sequence[tuple[int, int]] = ()) -> Lowered:
    """The program for a graph whose every node `can_lower`.

    A result that is to overwrite an operand is stored only after the last read of that.
    """
    replaced = {result: operand for operand, result in overwritten}
    writer = _GraphLowering(len(graph.inputs), machine)
    with jax.transfer_guard("allow"):
        results = writer.graph(graph, [_operand(v, at) for at, v in enumerate(graph.inputs)])
    # Copies come last, since nothing is fused across one.
    for at in sorted(range(len(results)), key=lambda at: bool(results[at].buffers)):
        with writer.after_readers_of(replaced.get(at)):
            writer.result(graph.outputs[at], results[at], at)
    return Lowered(writer.finish(), writer.constants)
