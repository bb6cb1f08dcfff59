"""A small writer of LLVM's textual IR. Values are their names, and types their spellings.

llvmlite has a builder of its own, but that takes as long as LLVM then needs to compile its output.
"""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphlab.kernels.ir.expressions import DType


@functools.cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    floats = {4: "float", 8: "double"}
    scalar = (
        floats[dtype.itemsize]
        if dtype.kind == "f"
        else "i1"
        if dtype.kind == "b"
        else f"i{8 * dtype.itemsize}"
    )
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


@functools.lru_cache(2**12)
def literal(value: str | int, dtype: DType, lanes: int = 1) -> str:
    """A constant in every lane. A float is given as its text."""
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", float(value)).hex()
    else:
        text = str(bool(value)).lower() if dtype.kind == "b" else str(value)
    return text if lanes == 1 else f"splat ({type_of(dtype)} {text})"


def integers(values: Sequence[int]) -> str:
    return "<" + ", ".join([f"i32 {value}" for value in values]) + ">"


class Module:
    """Functions and constants. Equal ones are kept once."""

    def __init__(self) -> None:
        self._named: dict[str, str] = {}
        self._declared: dict[str, None] = {}
        self._exported: list[str] = []
        self.formulas: dict[tuple[str, int], str] = {}

    def declare(self, result: str, name: str, parameters: Sequence[str]) -> None:
        self._declared[f"declare {result} {name}({', '.join(parameters)})"] = None

    def _name(self, template: str, kind: str) -> str:
        return self._named.setdefault(template, f"@{kind}.{len(self._named)}")

    def constant(self, data: np.ndarray) -> str:  # type: ignore[type-arg]
        escaped = "\\" + data.tobytes().hex("\\")
        return self._name(
            f'@ = private constant [{data.nbytes} x i8] c"{escaped}", align 64', "constant"
        )

    def variable(self, words: int) -> str:
        name = f"@variable.{len(self._exported)}"
        self._exported.append(f"{name} = internal global [{words} x i64] zeroinitializer, align 64")
        return name

    def define(self, function: "Function", kind: str) -> str:
        """Add a function that only this module calls, and return its name."""
        return self._name(f"define internal {function.text('@')}", kind)

    def export(self, function: "Function", name: str) -> None:
        self._exported.append(f"define {function.text('@' + name)}")

    def text(self, attributes: str) -> str:
        named = (template.replace("@", name, 1) for template, name in self._named.items())
        ending = f"attributes #0 = {{ {attributes} }}", '!0 = !{!"branch_weights", i32 1, i32 4000}'
        return "\n".join([*self._declared, *named, *self._exported, *ending])


class Function:
    """Instructions in nested levels. Code for an outer level goes before the open inner ones."""

    def __init__(self, module: Module, result: str = "void") -> None:
        self.module, self.result = module, result
        self.parameters: list[str] = []
        self.levels: list[list[str]] = [[]]
        self._entry: list[str] = []
        self._count = 0

    def name(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def parameter(self, type: str) -> str:
        name = self.name()
        self.parameters.append(f"{type} {name}")
        return name

    def value(self, instruction: str, level: int = -1) -> str:
        self._count += 1
        self.levels[level].append(f"%v{self._count} = {instruction}")
        return f"%v{self._count}"

    def do(self, instruction: str, level: int = -1) -> None:
        self.levels[level].append(instruction)

    def at_entry(self, instruction: str) -> str:
        name = self.name()
        self._entry.append(f"{name} = {instruction}")
        return name

    def local(self, size: int) -> str:
        """A local variable of so many bytes.

        Its lifetime is marked, since LLVM 22 would otherwise join the vectors that are stored in
        its parts, and may do so ahead of one that is not computed yet.
        """
        name, marker = self.at_entry(f"alloca [{size} x i8], align 16"), "@llvm.lifetime.start.p0"
        self.module.declare("void", marker, ["ptr"])
        self._entry.append(f"call void {marker}(ptr {name})")
        return name

    def offset(self, pointer: str, count: str | int, unit: str = "i8", level: int = -1) -> str:
        return (
            pointer
            if count == 0
            else self.value(f"getelementptr {unit}, ptr {pointer}, i64 {count}", level)
        )

    def call(
        self,
        result: str,
        name: str,
        arguments: Sequence[tuple[str, object]],
        level: int = -1,
        *,
        external: bool = False,
    ) -> str:
        if external:
            self.module.declare(result, name, [type for type, _ in arguments])
        instruction = (
            f"call {result} {name}({', '.join([f'{type} {value}' for type, value in arguments])})"
        )
        if result != "void":
            return self.value(instruction, level)
        self.do(instruction, level)
        return ""

    def start_block(self, label: str, level: int = -1) -> None:
        self.levels[level] += f"br label %{label}", f"{label}:"

    @contextlib.contextmanager
    def level(self) -> Iterator[None]:
        self.levels.append([])
        yield
        inner = self.levels.pop()
        self.levels[-1] += inner

    @contextlib.contextmanager
    def when(self, test: str) -> Iterator[None]:
        inside, after = self.name("b"), self.name("b")
        self.levels[-1] += f"br i1 {test}, label %{inside}, label %{after}", f"{inside}:"
        yield
        self.start_block(after)

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[str], None]]:
        """A loop, and a function that emits the test to go on with it."""
        top, after = self.name("b"), self.name("b")

        def go_on_if(test: str) -> None:
            label = self.name("b")
            self.levels[-1] += f"br i1 {test}, label %{label}, label %{after}", f"{label}:"

        self.start_block(top)
        yield go_on_if
        self.levels[-1] += f"br label %{top}", f"{after}:"

    def loop(
        self,
        start: str | int,
        stop: str | int,
        step: int,
        body: Callable[[str, list[str]], list[str]],
        carried: Sequence[tuple[str, str]] = (),
        *,
        may_be_empty: bool = False,
    ) -> list[str]:
        """Run `body(counter, values)` in a new level. `carried` has types and first values."""
        before, top, inside, latch, after = (self.name("b") for _ in range(5))
        counter, following, test = self.name(), self.name(), self.name()
        values = [self.name() for _ in carried]
        self.levels.append([])
        results = body(counter, values)
        lines = self.levels.pop()
        self.start_block(before)
        self.start_block(top)
        outer = self.levels[-1]
        outer.append(f"{counter} = phi i64 [{start}, %{before}], [{following}, %{latch}]")
        for value, (type, first), result in zip(values, carried, results, strict=True):
            outer.append(f"{value} = phi {type} [{first}, %{before}], [{result}, %{latch}]")
        if may_be_empty:
            outer += (
                f"{test} = icmp slt i64 {counter}, {stop}",
                f"br i1 {test}, label %{inside}, label %{after}",
                f"{inside}:",
            )
        outer += lines
        self.start_block(latch)
        outer.append(f"{following} = add nsw i64 {counter}, {step}")
        if may_be_empty:
            outer += f"br label %{top}", f"{after}:"
            return values
        outer += (
            f"{test} = icmp slt i64 {following}, {stop}",
            f"br i1 {test}, label %{top}, label %{after}",
            f"{after}:",
        )
        return results

    def text(self, name: str) -> str:
        ending = ["ret void"] if self.result == "void" else []
        body = "\n".join([*self._entry, *self.levels[0], *ending])
        return f"{self.result} {name}({', '.join(self.parameters)}) #0 {{\n{body}\n}}"
