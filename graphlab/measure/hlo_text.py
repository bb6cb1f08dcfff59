"""Reads the text of a program that XLA has compiled."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_COMPUTATION = re.compile(r"^(?:ENTRY )?%([\w.\-]+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"  (?:ROOT )?%([\w.\-]+) = (.*?) ([a-z][\w\-]*)\((.*)")
_NAME = re.compile(r"%([\w.\-]+)")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_METADATA = re.compile(rf', metadata=\{{(?:{_QUOTED}|[^"}}])*\}}')


@dataclass(frozen=True)
class Instruction:
    """One HLO instruction. `path` is its JAX name stack, as XLA prints it."""

    name: str
    type: str
    opcode: str
    path: str
    mentions: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Hlo:
    """A compiled program as XLA prints it.

    >>> import jax
    >>> def compiled(fn):
    ...     return Hlo(jax.jit(fn).lower(1.0).compile().as_text())
    >>> compiled(lambda x: 2 * x).same_as(compiled(lambda y: (2 * y) * 1))
    True
    """

    text: str

    def __repr__(self) -> str:
        return "\n\n".join(
            _METADATA.sub("", computation[0]) for computation in _COMPUTATION.finditer(self.text)
        )

    @property
    def module(self) -> str:
        """The name under which a profiler reports the program."""
        return self.text.partition(",")[0].removeprefix("HloModule ")

    @cached_property
    def fingerprint(self) -> str:
        """A hash that ignores names and source lines. XLA prints big constants by type alone."""
        numbers: dict[str, int] = {}
        digest = hashlib.sha256()
        for name, body in _COMPUTATION.findall(self.text):
            bare = f"%{name}\n{_METADATA.sub('', body)}"
            numbered = _NAME.sub(lambda m: f"%{numbers.setdefault(m[1], len(numbers))}", bare)
            digest.update(numbered.encode())
        return digest.hexdigest()[:16]

    def same_as(self, other: "Hlo") -> bool:
        """Whether the two run the same instructions in the same order."""
        return self.fingerprint == other.fingerprint

    @cached_property
    def computations(self) -> dict[str, list[Instruction]]:
        """The instructions of the entry, and of each fusion, loop body and branch."""
        return {
            name: [_instruction(*parts) for parts in _INSTRUCTION.findall(body)]
            for name, body in _COMPUTATION.findall(self.text)
        }

    def inside(self, instruction: Instruction) -> list[Instruction]:
        """The instructions of the computations that `instruction` calls."""
        return [inner for name in instruction.mentions for inner in self.computations.get(name, ())]

    def around(self, instruction: Instruction) -> Iterator[Instruction]:
        """The instructions that it is wired to, nearest first, and readers before operands."""
        queue, seen = [instruction], {instruction.name}
        for current in queue:
            for other in self._wires[current.name]:
                if other.name not in seen:
                    seen.add(other.name)
                    queue.append(other)
                    yield other

    @cached_property
    def _wires(self) -> dict[str, list[Instruction]]:
        named = {op.name: op for body in self.computations.values() for op in body}
        wires: dict[str, list[Instruction]] = {name: [] for name in named}
        edges = [
            (op, named[name]) for op in named.values() for name in op.mentions if name in named
        ]
        for reader, operand in edges:
            wires[operand.name].append(reader)
        for reader, operand in edges:
            wires[reader.name].append(operand)
        return wires


def _instruction(name: str, result: str, opcode: str, rest: str) -> Instruction:
    path = re.search(rf"op_name=({_QUOTED})", rest)
    return Instruction(
        name,
        re.sub(r"\{[^}]*\}|/\*.*?\*/", "", result),
        opcode,
        path[1][1:-1] if path else "",
        tuple(_NAME.findall(_METADATA.sub("", rest))),
    )
