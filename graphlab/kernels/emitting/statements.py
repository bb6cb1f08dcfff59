"""A whole program as a module: its loops and branches, a task for each tiled loop, and memory."""

import collections
from collections.abc import Sequence

from graphlab.kernels.emitting import accesses, handler, lapack, team
from graphlab.kernels.emitting.accesses import Place
from graphlab.kernels.emitting.instructions import Instructions
from graphlab.kernels.emitting.llvm import Function, Module
from graphlab.kernels.emitting.nests import NestEmitter
from graphlab.kernels.emitting.values import Surroundings
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import (
    Branch,
    Buffer,
    Compound,
    Loop,
    Nest,
    Statement,
    While,
)
from graphlab.kernels.scheduling.cost import trips_of
from graphlab.kernels.scheduling.loops import plan_loops
from graphlab.kernels.scheduling.memory import Memory
from graphlab.kernels.scheduling.prefetching import plan_prefetches
from graphlab.targets import Machine


class _Kernel:
    """What the functions of a kernel share. They all read one table of pointers and counters."""

    def __init__(self, memory: Memory, operands: int, results: int, machine: Machine) -> None:
        self.module, self.memory, self.machine = Module(), memory, machine
        self.operands, self.scratch_slot = operands, operands + results
        self.frame_slot = self.scratch_slot + 1
        self.counter_slots: dict[Expr, int] = collections.defaultdict(
            lambda: self.frame_slot + 1 + len(self.counter_slots)
        )


class _Emitter:
    """Writes the kernel's main function, or one task."""

    def __init__(self, kernel: _Kernel) -> None:
        self.kernel, self.function = kernel, Function(kernel.module)
        self.table = self.function.parameter("ptr")
        self.pointers: dict[Buffer, str] = {}
        self.counters: dict[Expr, str] = {}
        self.scratch = self.private = self.slot(kernel.scratch_slot, "ptr")
        self.team = ""
        self.level = 0

    def slot(self, number: int, type: str) -> str:
        address = self.function.at_entry(f"getelementptr ptr, ptr {self.table}, i64 {number}")
        return self.function.at_entry(f"load {type}, ptr {address}")

    def pointer(self, buffer: Buffer) -> str:
        kernel, memory = self.kernel, self.kernel.memory
        if buffer in memory.shared or buffer in memory.private:
            base, offsets = (
                (self.scratch, memory.shared)
                if buffer in memory.shared
                else (self.private, memory.private)
            )
            return self.function.offset(base, offsets[buffer], level=self.level)
        if buffer not in self.pointers:
            if buffer.data is not None and buffer.operand is None:
                found = kernel.module.constant(buffer.data)
            elif buffer.is_scratch:
                found = self.function.local(buffer.nbytes)
            elif buffer.result is not None:
                found = self.slot(kernel.operands + buffer.result, "ptr")
            else:
                assert buffer.operand is not None
                found = self.slot(buffer.operand, "ptr")
            self.pointers[buffer] = found
        return self.pointers[buffer]

    def counter(self, axis: Expr) -> str:
        if axis not in self.counters:
            self.counters[axis] = self.slot(self.kernel.counter_slots[axis], "i64")
        return self.counters[axis]

    def block(self, statements: Sequence[Statement], trips: float) -> None:
        for statement in statements:
            self.level = len(self.function.levels) - 1
            if isinstance(statement, Nest) and statement.calls_a_routine:
                self.block(lapack.spelled_out(statement), 0)
            elif isinstance(statement, Nest):
                self.nest(statement, trips)
            elif isinstance(statement, Loop) and statement.parallel:
                self.parallel(statement, trips * trips_of(statement))
            else:
                assert isinstance(statement, Compound)
                self.control(statement, trips * trips_of(statement))

    def flag(self, statement: Compound) -> str:
        assert statement.flag
        self.level = len(self.function.levels) - 1
        return accesses.load(
            Instructions(self.function), Place(self.pointer(statement.flag), statement.flag.dtype)
        )

    def control(self, statement: Compound, trips: float) -> None:
        function = self.function
        if isinstance(statement, Loop):

            def trip(counter: str, _: list[str]) -> list[str]:
                self.counters[statement.counter] = counter
                self.block(statement.bodies[0], trips)
                del self.counters[statement.counter]
                return []

            function.loop(0, statement.counter.extent, 1, trip)
        elif isinstance(statement, While):
            with function.forever() as go_on_if:
                self.block(statement.bodies[0], trips)
                go_on_if(self.flag(statement))
                self.block(statement.bodies[1], trips)
        elif isinstance(statement, lapack.Call):
            self.block(statement.bodies[0], trips)
            statement.emit(function, self.slot(self.kernel.frame_slot, "ptr"), self.pointer)
            self.block(statement.bodies[1], trips)
        else:
            assert isinstance(statement, Branch)
            *labels, after = (function.name("b") for _ in range(len(statement.bodies) + 1))
            cases = " ".join(
                f"i32 {number}, label %{label}" for number, label in enumerate(labels[:-1])
            )
            function.do(f"switch i32 {self.flag(statement)}, label %{labels[-1]} [{cases}]")
            for label, body in zip(labels, statement.bodies, strict=True):
                function.do(f"{label}:")
                self.block(body, trips)
                function.do(f"br label %{after}")
            function.do(f"{after}:")

    def nest(self, nest: Nest, trips: float) -> None:
        """A nest with loops is a function, so that equal ones are compiled once."""
        loops = plan_loops(nest, trips, self.kernel.machine)
        if loops.is_straight:
            NestEmitter(self.function, nest, loops, Surroundings(self.pointer, self.counter)).emit()
            return
        callee, arguments, passed = Function(self.kernel.module), [], {}

        def passing(type: str, key: object, find: object) -> str:
            if key not in passed:
                arguments.append((type, find(key)))  # type: ignore[operator]
                passed[key] = callee.parameter(type)
            return passed[key]

        around = Surroundings(
            lambda buffer: passing("ptr", buffer, self.pointer),
            lambda axis: passing("i64", axis, self.counter),
        )
        ahead = plan_prefetches(nest, loops, self.kernel.machine)
        NestEmitter(callee, nest, loops, around, ahead).emit()
        self.function.call("void", self.kernel.module.define(callee, "nest"), arguments)

    def parallel(self, loop: Loop, trips: float) -> None:
        kernel, task = self.kernel, _Emitter(self.kernel)
        function, count = task.function, loop.counter.extent
        task.counters[loop.counter] = function.parameter("i64")
        skipped = function.value(
            f"mul i64 {function.parameter('i64')}, {kernel.memory.private_bytes}"
        )
        task.private = function.offset(
            function.offset(task.scratch, kernel.memory.shared_bytes), skipped
        )
        task.block(loop.bodies[0], trips)
        for axis, value in self.counters.items():
            slot = self.function.offset(self.table, kernel.counter_slots[axis], "ptr")
            self.function.do(f"store i64 {value}, ptr {slot}")
        team.run_tiles(self.function, self.team, kernel.module.define(function, "task"), count)


def emit(
    statements: list[Statement], memory: Memory, operands: int, results: int, machine: Machine
) -> Module:
    """A module whose function `handler.NAME` XLA can call. The last result is scratch memory."""
    kernel = _Kernel(memory, operands, results, machine)
    main = _Emitter(kernel)
    main.team = main.function.parameter("ptr")
    main.block(statements, 1)
    slots = kernel.frame_slot + 1 + len(kernel.counter_slots)
    handler.export(kernel.module, kernel.module.define(main.function, "main"), slots, memory)
    return kernel.module
