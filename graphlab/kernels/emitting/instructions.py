"""One expression as LLVM instructions, on scalars or on vectors of some number of lanes."""

from collections.abc import Sequence

from graphlab.kernels.emitting.llvm import Function, integers, literal, type_of
from graphlab.kernels.functions.formulas import Body, body_of
from graphlab.kernels.ir.expressions import BOOL, DType, Expr

# For floats, for signed integers, and for unsigned ones and bools. A name with "@" is an intrinsic.
_OPERATIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "max": ("@maximum", "@smax", "@umax"),
    "min": ("@minimum", "@smin", "@umin"),
    "neg": ("fneg",),
    "abs": ("@fabs",),
    "fma": ("@fmuladd",),
    "exact_fma": ("@fma",),
    **{name: (name,) * 3 for name in ("and", "or", "xor", "shl")},
    **{
        name: ("@" + name,) * 3
        for name in "sqrt floor ceil trunc round roundeven copysign ctpop ctlz".split()
    },
}
_KINDS = {"f": 0, "i": 1, "u": 2, "b": 2}
_ALWAYS_INLINED, _INLINED_IF_HOT = 16, 200


class Instructions:
    """Writes at one level of a function, with `lanes` elements in every value."""

    def __init__(self, function: Function, lanes: int = 1, level: int = -1) -> None:
        self.function, self.lanes, self.level = function, lanes, level

    def value(self, instruction: str) -> str:
        return self.function.value(instruction, self.level)

    def operation(self, op: str, dtype: DType, *operands: str) -> str:
        name, type = _OPERATIONS[op][_KINDS[dtype.kind]], type_of(dtype, self.lanes)
        if name[0] != "@":
            return self.value(f"{name} {type} {', '.join(operands)}")
        element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_of(dtype)
        suffix = element if self.lanes == 1 else f"v{self.lanes}{element}"
        arguments = [(type, operand) for operand in operands] + [("i1", "false")] * (op == "ctlz")
        return self.function.call(
            type, f"@llvm.{name[1:]}.{suffix}", arguments, self.level, external=True
        )

    def select(self, test: str, dtype: DType, yes: str, no: str) -> str:
        type = type_of(dtype, self.lanes)
        return self.value(f"select {type_of(BOOL, self.lanes)} {test}, {type} {yes}, {type} {no}")

    def accumulate(self, kind: str, dtype: DType, total: str, term: str) -> str:
        """One step of a reduction. A float extreme keeps NaN, but takes either zero."""
        if dtype.kind != "f" or kind not in ("max", "min"):
            return self.operation(kind, dtype, total, term)
        stays = self.operation("lt", dtype, *((term, total) if kind == "max" else (total, term)))
        is_number = self.operation("eq", dtype, total, total)
        return self.select(is_number, dtype, self.select(stays, dtype, total, term), total)

    def convert(self, x: str, old: DType, new: DType) -> str:
        before, after = type_of(old, self.lanes), type_of(new, self.lanes)
        if before == after:
            return x
        widens = old == BOOL or new.itemsize > old.itemsize
        sign = "s" if "i" in (old.kind + new.kind) else "u"
        if old.kind == new.kind == "f":
            name = "fpext" if widens else "fptrunc"
        elif "f" in (old.kind, new.kind):
            name = f"fpto{sign}i" if old.kind == "f" else f"{sign}itofp"
        else:
            name = ("sext" if old.kind == "i" else "zext") if widens else "trunc"
        return self.value(f"{name} {before} {x} to {after}")

    def shuffle(self, x: str, dtype: DType, picks: Sequence[int], other: str = "poison") -> str:
        type = type_of(dtype, self.lanes)
        return self.value(
            f"shufflevector {type} {x}, {type} {other}, <{len(picks)} x i32> {integers(picks)}"
        )

    def splat(self, x: str, dtype: DType) -> str:
        type = type_of(dtype, self.lanes)
        first = self.value(f"insertelement {type} poison, {type_of(dtype)} {x}, i32 0")
        return self.value(
            f"shufflevector {type} {first}, {type} poison, <{self.lanes} x i32> zeroinitializer"
        )

    def lane(self, x: str, dtype: DType, number: int | str) -> str:
        return (
            x
            if self.lanes == 1
            else self.value(f"extractelement {type_of(dtype, self.lanes)} {x}, i64 {number}")
        )

    def vector(self, scalars: Sequence[str], dtype: DType) -> str:
        if self.lanes == 1:
            return scalars[0]
        vector, type = "poison", type_of(dtype, self.lanes)
        for number, scalar in enumerate(scalars):
            vector = self.value(
                f"insertelement {type} {vector}, {type_of(dtype)} {scalar}, i32 {number}"
            )
        return vector

    def expression(self, expr: Expr, operands: Sequence[str], hot: bool) -> str:
        op, dtype, args = expr.op, expr.dtype, expr.args
        if op in _OPERATIONS:
            return self.operation(op, args[0].dtype, *operands)
        if op == "select":
            return self.select(operands[0], dtype, operands[1], operands[2])
        if op == "convert":
            return self.convert(operands[0], args[0].dtype, dtype)
        if op == "bitcast":
            old, new = type_of(args[0].dtype, self.lanes), type_of(dtype, self.lanes)
            return self.value(f"bitcast {old} {operands[0]} to {new}")
        if op == "affine":
            total = literal(expr.attr[1], dtype, self.lanes)
            for atom, factor in zip(operands, expr.attr[0], strict=True):
                total = self.operation(
                    "add",
                    dtype,
                    self.operation("mul", dtype, atom, literal(factor, dtype, self.lanes)),
                    total,
                )
            return total
        if op == "library":
            return self.library(expr, operands)
        body = body_of(expr)
        if body.length <= (_INLINED_IF_HOT if hot else _ALWAYS_INLINED):
            return self.inline(body, operands)
        arguments = [(type_of(a.dtype, self.lanes), x) for a, x in zip(args, operands, strict=True)]
        return self.function.call(
            type_of(dtype, self.lanes), self.defined(body), arguments, self.level
        )

    def inline(self, body: Body, operands: Sequence[str]) -> str:
        values = dict(zip(body.parameters, operands, strict=True))
        for expr in body.exprs:
            if expr.op == "const":
                values[expr] = literal(expr.attr, expr.dtype, self.lanes)
            elif expr.op != "parameter":
                values[expr] = self.expression(expr, [values[arg] for arg in expr.args], hot=True)
        return values[body.exprs[-1]]

    def defined(self, body: Body) -> str:
        module = self.function.module
        if (body.name, self.lanes) not in module.formulas:
            function = Function(module, type_of(body.exprs[-1].dtype, self.lanes))
            parameters = [function.parameter(type_of(p.dtype, self.lanes)) for p in body.parameters]
            result = Instructions(function, self.lanes).inline(body, parameters)
            function.do(f"ret {function.result} {result}")
            module.formulas[body.name, self.lanes] = module.define(function, body.name)
        return module.formulas[body.name, self.lanes]

    def library(self, expr: Expr, operands: Sequence[str]) -> str:
        """Branch to the C library if any lane asks for it."""
        function, dtype, (wanted, otherwise, *arguments) = self.function, expr.dtype, operands
        type, scalar = type_of(dtype, self.lanes), type_of(dtype)
        callee = Function(function.module, type)
        given = [callee.parameter(type) for _ in arguments]
        inside = Instructions(callee, self.lanes)
        calls = [
            callee.call(
                scalar,
                f"@{expr.attr}",
                [(scalar, inside.lane(x, dtype, k)) for x in given],
                external=True,
            )
            for k in range(self.lanes)
        ]
        callee.do(f"ret {type} {inside.vector(calls, dtype)}")
        name, typed = function.module.define(callee, expr.attr), [(type, x) for x in arguments]
        if expr.args[0].op == "const":
            return function.call(type, name, typed, self.level)
        bits = self.value(f"bitcast {type_of(BOOL, self.lanes)} {wanted} to i{self.lanes}")
        rare = self.value(f"icmp ne i{self.lanes} {bits}, 0")
        before, slow, after = (function.name("b") for _ in range(3))
        function.start_block(before, self.level)
        function.do(f"br i1 {rare}, label %{slow}, label %{after}, !prof !0\n{slow}:", self.level)
        patched = self.select(
            wanted, dtype, function.call(type, name, typed, self.level), otherwise
        )
        function.start_block(after, self.level)
        return self.value(f"phi {type} [{otherwise}, %{before}], [{patched}, %{slow}]")
