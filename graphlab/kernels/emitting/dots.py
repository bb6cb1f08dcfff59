"""The dot-product instructions of x86: each lane adds up the products of two words' elements."""

from graphlab.kernels.emitting.instructions import Instructions
from graphlab.kernels.emitting.llvm import type_of
from graphlab.kernels.ir.expressions import I32, Expr

_NARROWEST = 4
_ELEMENTS = {"bfloat16": (2, "bfloat"), "int16": (2, "i16"), "int8": (4, "i8")}
_PAIRS_OF_INTEGERS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def _in_one_register(code: Instructions, dot: Expr, total: str, x: str, y: str) -> str:
    count, element = _ELEMENTS[dot.attr.kind]
    lanes, result = code.lanes, type_of(dot.dtype, code.lanes)
    packed = f"<{count * lanes} x {element}>"
    arguments = [
        (packed, code.value(f"bitcast {type_of(I32, lanes)} {word} to {packed}")) for word in (x, y)
    ]
    if (
        dot.attr.kind == "int16"
    ):  # LLVM joins the addition to it, where the CPU can do both at once.
        name = f"@llvm.x86.{_PAIRS_OF_INTEGERS[lanes]}"
        sums = code.function.call(result, name, arguments, code.level, external=True)
        return code.operation("add", I32, total, sums)
    name = "avx512.vpdpbusd" if dot.attr.kind == "int8" else "avx512bf16.dpbf16ps"
    arguments.insert(0, (result, total))
    return code.function.call(
        result, f"@llvm.x86.{name}.{32 * lanes}", arguments, code.level, external=True
    )


def add_dot(code: Instructions, dot: Expr, total: str, x: str, y: str) -> str:
    """`total` plus the dot of the words `x` and `y`, in any number of lanes."""
    lanes, operands = code.lanes, ((total, dot.dtype), (x, I32), (y, I32))
    width = min(max(_NARROWEST, 2 ** (lanes - 1).bit_length()), dot.attr.lanes)
    register = Instructions(code.function, width, code.level)
    if lanes == 1:
        spread = (register.splat(*operand) for operand in operands)
        return register.lane(_in_one_register(register, dot, *spread), dot.dtype, 0)
    for start in range(0, lanes, width):
        own = range(start, min(start + width, lanes))
        picks = [*own, *[lanes] * (width - len(own))]  # The rest is not read.
        parts = (code.shuffle(name, dtype, picks) for name, dtype in operands)
        sums = _in_one_register(register, dot, *parts)
        placed = [k - start if k in own else width for k in range(lanes)]
        merged = [k + lanes * (k in own) for k in range(lanes)]
        total = code.shuffle(total, dot.dtype, merged, register.shuffle(sums, dot.dtype, placed))
    return total
