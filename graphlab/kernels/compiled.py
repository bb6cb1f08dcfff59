"""A graph as one kernel: planned first, so that its cost is known, and compiled when it is called."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from graphlab.graph import Graph, Value
from graphlab.graph.cached import cached
from graphlab.kernels.constants import as_operand, passed_constants
from graphlab.kernels.emitting import machine_code, statements
from graphlab.kernels.ir import expressions
from graphlab.kernels.lowering import lower
from graphlab.kernels.lowering.tensors import is_key
from graphlab.kernels.printing import format_program
from graphlab.kernels.scheduling import schedule
from graphlab.kernels.scheduling.memory import plan_memory
from graphlab.targets import Machine


class Kernel:
    """The schedule of a graph for a machine. `seconds` is the cost model's estimate of a call."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.graph, self.machine = graph, machine
        with expressions.apart():
            program, self.constants = lower(graph)
            self.statements, self.seconds = schedule(program, machine)
        self.passed = passed_constants(self.statements, len(graph.inputs) + len(self.constants))
        self.memory = plan_memory(self.statements, machine.cores)

    @property
    def scratch_bytes(self) -> int:
        return self.memory.nbytes

    @property
    def schedule(self) -> str:
        """The loops, tiles and vector axes, as text."""
        return format_program(self.statements)

    @cached
    def source(self) -> str:
        """The kernel in LLVM's IR."""
        operands, results = len(self.graph.inputs) + len(self.constants) + len(self.passed), len(self.graph.outputs)
        with expressions.apart():
            module = statements.emit(self.statements, self.memory, operands, results, self.machine)
        return machine_code.source(module, self.machine)

    @cached
    def assembly(self) -> str:
        return machine_code.assembly(self.source, self.machine)

    def __call__(self, *arrays: Any) -> list[Any]:
        """The graph's results, from a call that XLA makes to the compiled kernel."""
        outputs = self.graph.outputs
        types = [
            *map(_plain_type, outputs),
            jax.ShapeDtypeStruct((self.scratch_bytes // 64 or 1, 64), np.uint8),
        ]
        written = (
            buffer
            for statement in self.statements
            for buffer in (*statement.writes, *statement.reads)
        )
        aliases = {b.operand: b.result for b in written if None not in (b.operand, b.result)}
        call = jax.ffi.ffi_call(
            machine_code.register(self.source, self.machine), types, input_output_aliases=aliases
        )  # type: ignore[arg-type]
        operands = [*arrays, *self.constants, *map(as_operand, self.passed)]
        results: Sequence[Any] = call(
            *(jax.random.key_data(x) if is_key(jax.typeof(x).dtype) else x for x in operands)
        )
        return [
            jax.random.wrap_key_data(y, dtype=v.dtype) if is_key(v.dtype) else y
            for y, v in zip(results, outputs, strict=False)
        ]

    def __repr__(self) -> str:
        return f"<Kernel of {self.graph.size} nodes: about {1e6 * self.seconds:.3g} µs, {self.scratch_bytes:,} bytes of scratch>"


def _plain_type(value: Value) -> jax.ShapeDtypeStruct:
    if is_key(value.dtype):
        return jax.ShapeDtypeStruct((*value.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct(value.shape, value.dtype)
