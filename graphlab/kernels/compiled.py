"""A graph as one kernel: planned first, so that its cost is known, and compiled on first use."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from graphlab.graph import Graph, Value
from graphlab.graph.cached import cached
from graphlab.kernels.constants import as_operand, passed_constants
from graphlab.kernels.emitting import machine_code, statements
from graphlab.kernels.ir import expressions
from graphlab.kernels.ir.program import count_uses
from graphlab.kernels.lowering import lower
from graphlab.kernels.lowering.tensors import is_key
from graphlab.kernels.printing import format_program
from graphlab.kernels.scheduling import schedule
from graphlab.kernels.scheduling.memory import ALIGNMENT, plan_memory
from graphlab.targets import Machine


class Kernel:
    """The schedule of a graph for a machine. `seconds` is the cost model's estimate of a call.

    `aliases` maps each operand that is updated in place to the result that it becomes.
    """

    def __init__(
        self, graph: Graph, machine: Machine, overwritten: Sequence[tuple[int, int]] = ()
    ) -> None:
        self.graph, self.machine = graph, machine
        with expressions.apart():
            program, self.constants = lower(graph, machine, overwritten)
            self.statements, self.seconds = schedule(program, machine, overwritten)
        # These are taken from the unscheduled program: of a plain copy, nothing may be left.
        pairs = ((b.operand, b.result) for statement in program for b in statement.writes)
        self.aliases = {old: new for old, new in pairs if old is not None and new is not None}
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
        operands = len(self.graph.inputs) + len(self.constants) + len(self.passed)
        with expressions.apart():
            module = statements.emit(
                self.statements, self.memory, operands, len(self.graph.outputs), self.machine
            )
        return machine_code.source(module, self.machine)

    @cached
    def assembly(self) -> str:
        return machine_code.assembly(self.source, self.machine)

    @property
    def result_types(self) -> list[jax.ShapeDtypeStruct]:
        """What XLA allocates for a call: the results, and then the scratch memory."""
        scratch = jax.ShapeDtypeStruct((self.scratch_bytes // ALIGNMENT or 1, ALIGNMENT), np.uint8)
        return [*map(_plain_type, self.graph.outputs), scratch]

    def operands(self, inputs: Sequence[Any]) -> list[Any]:
        arrays = zip(
            [*inputs, *(c.data for c in self.constants)],
            [*self.graph.inputs, *self.constants],
            strict=True,
        )
        plain = [jax.random.key_data(x) if is_key(value.dtype) else x for x, value in arrays]
        read = {buffer.operand for buffer in count_uses(self.statements)} | self.aliases.keys()
        plain = [x if at in read else np.uint8(0) for at, x in enumerate(plain)]
        return [*plain, *map(as_operand, self.passed)]

    def __call__(self, *inputs: Any) -> list[Any]:
        """The graph's results, from a call that XLA makes to the compiled kernel."""
        name = machine_code.register(self.source, self.machine)
        call = jax.ffi.ffi_call(name, self.result_types, input_output_aliases=self.aliases)
        results = zip(call(*self.operands(inputs)), self.graph.outputs, strict=False)
        return [
            jax.random.wrap_key_data(y, dtype=v.dtype) if is_key(v.dtype) else y for y, v in results
        ]

    def __repr__(self) -> str:
        nodes = sum(not node.fused for node in self.graph.walk())
        cost = f"about {1e6 * self.seconds:,.1f} µs and {self.scratch_bytes:,} bytes of scratch"
        return f"<Kernel of {nodes} nodes: {cost}>"


def _plain_type(value: Value) -> jax.ShapeDtypeStruct:
    if is_key(value.dtype):
        return jax.ShapeDtypeStruct((*value.shape, 2), np.uint32)
    return jax.ShapeDtypeStruct(value.shape, value.dtype)
