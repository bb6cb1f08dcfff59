"""A nest that calls LAPACK, as loops that copy each matrix to the stack and back.

It calls XLA's own handlers, since the library behind them differs from one JAX to the next.
"""

import ctypes
import dataclasses
import functools
import re
from collections.abc import Callable, Sequence

import numpy as np

from graphlab.graph import compat
from graphlab.kernels.emitting import handler
from graphlab.kernels.emitting.llvm import Function
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, F64, I32, Expr
from graphlab.kernels.ir.program import (
    Branch,
    Buffer,
    Compound,
    Loop,
    Nest,
    Statement,
    Store,
    load,
    loop_axes,
    reduce,
)
from graphlab.kernels.ir.routines import Routine
from graphlab.kernels.ir.substitution import substitute
from graphlab.kernels.scheduling.cost import minor_of

_PREFIX = "graphlab_lapack_"

# From xla/ffi/api/c_api.h.
_TYPES = {I32: 4, F32: 11, F64: 12}
_BYTE, _BUFFER, _SCALAR = 6, 1, 3


@dataclasses.dataclass(eq=False)
class Call(Compound):
    """Run the first body, call the routine, and run the second."""

    routine: Routine
    operands: list[Buffer]
    results: list[Buffer]

    def emit(self, function: Function, frame: str, pointer: Callable[[Buffer], str]) -> None:
        """Make the call with a frame that starts as the kernel's own `frame` does."""

        def constant(values: Sequence[int], dtype: str) -> str:
            return function.module.constant(np.array([*values, 0], dtype))

        def record(*fields: str | int) -> str:
            """A struct of pointers and of integers of 64 bits."""
            memory = function.at_entry(f"alloca [{len(fields) + 1} x i64]")
            for at, field in enumerate(fields):
                type = "i64" if isinstance(field, int) else "ptr"
                function.do(f"store {type} {field}, ptr {function.offset(memory, 8 * at)}")
            return memory

        def sized(*fields: str | int) -> tuple[str | int, ...]:
            return 8 * (2 + len(fields)), 0, *fields

        def listed(kind: int, *columns: list[str]) -> tuple[str | int, ...]:
            count = len(columns[0])
            return sized(count, constant([kind] * count, "i4"), *(record(*c) for c in columns))

        def described(b: Buffer) -> str:
            return record(
                *sized(_TYPES[b.dtype], pointer(b), len(b.shape), constant(b.shape, "i8"))
            )

        letters = sorted(self.routine.letters)
        names = [record(constant(list(name.encode()), "u1"), len(name)) for name, _ in letters]
        values = [record(_BYTE, constant([ord(letter)], "u1")) for _, letter in letters]
        start = [
            function.value(f"load ptr, ptr {function.offset(frame, at)}")
            for at in range(0, handler.FRAME_HEAD_BYTES, 8)
        ]
        own = record(
            *start,
            *listed(_BUFFER, list(map(described, self.operands))),
            *listed(_BUFFER, list(map(described, self.results))),
            *listed(_SCALAR, names, values),
            0,
        )
        function.call("ptr", f"@{_PREFIX}{self.routine.name}", [("ptr", own)], external=True)


def _when(test: Expr, body: list[Statement], **options: object) -> list[Statement]:
    flag = Buffer((), I32)
    testing = Nest((), (Store(flag, (), ex.convert(test, I32)),)).replace(**options)
    return [testing, Branch(([], body), flag=flag)]


@functools.cache
def _local(position: int, shape: tuple[int, ...], dtype: ex.DType) -> Buffer:
    """An argument of a routine. All calls share it, so that many of them cannot fill the stack."""
    return Buffer(shape, dtype, minor=0 if len(shape) == 2 else None)


def spelled_out(nest: Nest) -> list[Statement]:
    """The statements that do what `nest` means. Their own buffers are local variables."""
    results = [expr for expr in nest.exprs if expr.op == "routine"]
    routine, inputs, mask = results[0].attr[0], results[0].args, nest.stores[0].mask
    assert mask is not None
    buffers = [
        _local(position, tuple(i.extent for i in at), dtype)
        for position, (at, dtype) in enumerate(routine.arrays)
    ]
    places = list(zip(buffers, routine.arrays, strict=True))
    before: list[Statement] = [
        Nest(loop_axes(at), (Store(buffer, at, element),))
        for (buffer, (at, _)), element in zip(places, inputs, strict=False)
    ]
    loads = {e: load(places[e.attr[1]][0], places[e.attr[1]][1].at) for e in results}
    whole = [axis for array in routine.arrays for axis in loop_axes(array.at)]
    after: list[Statement] = [
        Nest(
            tuple(dict.fromkeys(axis for axis in whole if axis in ex.axes_of(store.at))),
            (store._replace(mask=None),),
        )
        for store in substitute(nest, loads)
    ]
    call = Call((before, after), routine, buffers[: len(inputs)], buffers[len(inputs) - 1 :])
    body = _when(mask, [call])
    if not nest.axes:
        return body
    for axis in nest.axes[::-1]:
        body = [Loop((body,), axis)]
    buffer, at = next(e.attr for e in ex.in_order([mask]) if e.op == "load")
    along = at[minor_of(buffer) or 0].axes
    vector = next((axis for axis in nest.axes if axis in along), None)
    return _when(reduce("or", mask, nest.axes), body, reduced=nest.axes, vector=vector)


def routines_in(source: str) -> frozenset[str]:
    """The routines that a module calls."""
    return frozenset(re.findall(f"@{_PREFIX}([a-z]+)", source))


def addresses(routines: frozenset[str]) -> dict[str, int]:
    """The handlers of some routines, by their symbols."""
    capsules = {name: compat.lapack_handler(name) for name in routines}
    return {_PREFIX + n: _capsule_pointer(c, _capsule_name(c)) for n, c in capsules.items()}


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
