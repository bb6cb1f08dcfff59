"""Fourier transforms by Stockham's algorithm, whose stages are nests that sort as they go."""

import cmath
import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from jax.lax import FftType

from graphlab.graph import Node
from graphlab.kernels.functions import pairs, trigonometric
from graphlab.kernels.functions.pairs import Pair
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F64, DType, Expr
from graphlab.kernels.ir.program import Buffer, Index, Store, point
from graphlab.kernels.lowering.table import lowers
from graphlab.kernels.lowering.tensors import Tensor, held_in, put, scalar_types
from graphlab.kernels.lowering.writer import Writer, stores

_RADICES = 4, 2, 3, 5, 7
_LONGEST_DIRECT = 1024
"""A longer transform is done as a square of shorter ones, which vectorise and stay in cache."""


def _factors(length: int) -> list[int] | None:
    factors = []
    for radix in _RADICES:
        while not length % radix:
            factors.append(radix)
            length //= radix
    return factors if length == 1 else None


def _turned(z: Pair, turns: float) -> Pair:
    """z exp(2 pi i turns)."""
    if (quarters := 4 * turns % 4) in (0, 1, 2, 3):
        return [z, Pair(-z.imag, z.real), Pair(-z.real, -z.imag), Pair(z.imag, -z.real)][
            int(quarters)
        ]
    root = cmath.exp(2j * math.pi * turns)
    return pairs.multiply(z, Pair(ex.like(z.real, root.real), ex.like(z.real, root.imag)))


def _weighted_sum(values: Sequence[Pair], weights: Sequence[float]) -> Pair:
    terms = (Pair(z.real * w, z.imag * w) for z, w in zip(values, weights, strict=True))
    return functools.reduce(pairs.add, terms)


def _odd_butterfly(values: Sequence[Pair], sign: int) -> list[Pair]:
    """Only differences are multiplied, so that a common offset leaks into no other frequency."""
    n, first = len(values), values[0]
    half = range(1, (n + 1) // 2)
    sums = [pairs.add(*(pairs.subtract(values[at], first) for at in (q, -q))) for q in half]
    differences = [pairs.subtract(values[q], values[-q]) for q in half]
    spectrum = [functools.reduce(pairs.add, values)] * n
    for p in half:
        angles = [2 * math.pi * sign * p * q / n for q in half]
        even = _weighted_sum(sums, list(map(math.cos, angles)))
        odd = _turned(_weighted_sum(differences, list(map(math.sin, angles))), 1 / 4)
        spectrum[p], spectrum[-p] = pairs.add(even, odd), pairs.subtract(even, odd)
    return spectrum


def _butterfly(values: Sequence[Pair], sign: int) -> list[Pair]:
    """The transform of a few values."""
    n = len(values)
    if n % 2:
        return _odd_butterfly(values, sign)
    even, odd = _butterfly(values[::2], sign), _butterfly(values[1::2], sign)
    halves = [(even[p], _turned(odd[p], sign * p / n)) for p in range(n // 2)]
    return [combine(*half) for combine in (pairs.add, pairs.subtract) for half in halves]


def _table(turns: np.ndarray, dtype: DType) -> Tensor:  # type: ignore[type-arg]
    roots = np.exp(2j * np.pi * turns)
    return held_in(
        [Buffer(turns.shape, dtype, data=part.astype(dtype)) for part in (roots.real, roots.imag)]
    )


def _roots(writer: Writer, shape: tuple[int, ...], turns: float, dtype: DType) -> Tensor:
    """exp(2 pi i turns), raised to the product of the index. It is too large to be a constant."""

    def read(at: Index) -> Pair:
        angle = functools.reduce(operator.mul, (ex.convert(i, F64) for i in at))
        angle *= 2 * math.pi * turns
        return Pair(
            *(ex.convert(wave(angle), dtype) for wave in (trigonometric.cos, trigonometric.sin))
        )

    return writer.compute(shape, read)


def _in_two(index: Sequence[object], dim: int, *parts: object) -> tuple:  # type: ignore[type-arg]
    return (*index[:dim], *parts, *index[dim + 1 :])


def _in_one(at: Index, dim: int, value: Expr, count: int = 2) -> Index:
    return (*at[:dim], value, *at[dim + count :])


def _transform(writer: Writer, x: Tensor, dim: int, sign: int, dtype: DType) -> Tensor:
    length, done = x.shape[dim], 1
    radices = _factors(length) or []
    if length > _LONGEST_DIRECT:
        return _as_a_square(writer, x, dim, sign, dtype, math.prod(radices[::2]))
    x = writer.shared(x) if x.depth > 1 else x
    for radix in radices:
        rest = length // done // radix
        at, result = point(_in_two(x.shape, dim, rest, done)), writer.new(x.shape, [dtype] * 2)
        j, k = at[dim : dim + 2]
        outputs = _butterfly(
            [x.read(_in_one(at, dim, (j + q * rest) * done + k)) for q in range(radix)], sign
        )
        twiddles = _table(sign * np.outer(range(radix), range(rest)) / (rest * radix), dtype)
        changes: list[Store] = []
        for p, z in enumerate(outputs):
            z = pairs.multiply(z, twiddles.read((ex.const(p), j))) if p and rest > 1 else z
            changes += stores(result, _in_one(at, dim, (j * radix + p) * done + k), z)
        writer.define_all(at, changes)
        x, done = result, done * radix
    return x


def _as_a_square(writer: Writer, x: Tensor, dim: int, sign: int, dtype: DType, rows: int) -> Tensor:
    """See the signal as a matrix: transform its columns, turn each element, transform its rows."""
    length, shape = x.shape[dim], x.shape
    columns, fine = length // rows, math.prod((_factors(rows) or [])[::2])
    square = x.view(
        _in_two(shape, dim, rows, columns),
        lambda at: _in_one(at, dim, at[dim] * columns + at[dim + 1]),
    )
    square = _transform(writer, square, dim, sign, dtype)
    high = _roots(writer, (rows // fine, columns), sign * fine / length, dtype)
    low = _roots(writer, (fine, columns), sign / length, dtype)
    at = point(_in_two(shape, dim, rows // fine, fine, columns))
    turned = writer.new(square.shape, [dtype] * 2)
    a, b, column = at[dim : dim + 3]
    root = pairs.multiply(high.read((a, column)), low.read((b, column)))
    to = _in_one(at, dim, a * fine + b)
    writer.define(at, turned, to, pairs.multiply(square.read(to), root))
    square = _transform(writer, turned, dim + 1, sign, dtype)
    result = writer.new(shape, [dtype] * 2)
    at = point(square.shape)
    writer.define(at, result, _in_one(at, dim, at[dim + 1] * rows + at[dim]), square.read(at))
    return result


def _untangled(z: Pair, mirror: Pair, root: Pair) -> Pair:
    """The step between a real signal's spectrum and that of its pairs taken as complex numbers."""
    mirror = Pair(mirror.real, -mirror.imag)
    return pairs.add(pairs.add(z, mirror), pairs.multiply(pairs.subtract(z, mirror), root))


def _quarter_turned_roots(writer: Writer, half: int, sign: int, dtype: DType) -> Tensor:
    if half <= _LONGEST_DIRECT:
        roots = _table(sign * np.arange(half) / (2 * half), dtype)
    else:
        roots = _roots(writer, (half,), sign / (2 * half), dtype)
    return roots.map(lambda root: _turned(root, sign / 4))


def _from_real(writer: Writer, x: Tensor, dtype: DType) -> Tensor:
    *batch, length = x.shape
    half, last, x = length // 2, len(batch), writer.shared(x)
    z = Tensor(
        (*batch, half), lambda at: Pair(*(x.read(put(at, last, at[last] * 2 + k)) for k in (0, 1)))
    )
    z = writer.shared(_transform(writer, z, last, -1, dtype))
    roots = _quarter_turned_roots(writer, half, -1, dtype)
    result = writer.new((*batch, half + 1), [dtype] * 2)
    rows = point(batch)
    zero = ex.const(0, dtype)
    first = z.read((*rows, ex.const(0)))
    for end, value in (0, first.real + first.imag), (half, first.real - first.imag):
        writer.define(rows, result, (*rows, ex.const(end)), Pair(value, zero))
    *row, k = at = point((*batch, half - 1))
    twice = _untangled(z.read((*row, k + 1)), z.read((*row, half - 1 - k)), roots.read((k + 1,)))
    writer.define(at, result, (*row, k + 1), Pair(twice.real * 0.5, twice.imag * 0.5))
    return result


def _to_real(writer: Writer, x: Tensor, dtype: DType) -> Tensor:
    """As in XLA, the imaginary parts at both ends of the spectrum are ignored."""
    *batch, half = (*x.shape[:-1], x.shape[-1] - 1)
    x, roots = writer.shared(x), _quarter_turned_roots(writer, half, 1, dtype)
    z, rows = writer.new((*batch, half), [dtype] * 2), point(batch)
    first, last = (x.read((*rows, ex.const(k))).real for k in (0, half))
    writer.define(rows, z, (*rows, ex.const(0)), Pair(first + last, first - last))
    *row, k = at = point((*batch, half - 1))
    writer.define(
        at,
        z,
        (*row, k + 1),
        _untangled(x.read((*row, k + 1)), x.read((*row, half - 1 - k)), roots.read((k + 1,))),
    )
    z, result = _transform(writer, z, len(batch), 1, dtype), writer.new((*batch, 2 * half), [dtype])
    *row, k = at = point(z.shape)
    for parity, part in enumerate(z.read(at)):
        writer.define(at, result, (*row, k * 2 + parity), part)
    return result


def _has_small_factors(node: Node) -> bool:
    lengths = node.params["fft_lengths"]
    halves = node.params["fft_type"] in (FftType.FFT, FftType.IFFT) or not lengths[-1] % 2
    return halves and node.output.size > 0 and all(_factors(n) is not None for n in lengths)


@lowers("fft", when=_has_small_factors)
def _fft(writer: Writer, node: Node, x: Tensor) -> Tensor:
    kind = node.params["fft_type"]
    lengths = node.params["fft_lengths"]
    dtype = scalar_types(node.output.dtype)[0]
    sign, rank = (1 if kind in (FftType.IFFT, FftType.IRFFT) else -1), len(x.shape)
    x = _from_real(writer, x, dtype) if kind == FftType.RFFT else x
    for dim in range(rank - len(lengths), rank - (kind in (FftType.RFFT, FftType.IRFFT)))[::sign]:
        x = _transform(writer, x, dim, sign, dtype)
    scale = 1 / math.prod(lengths)
    if kind == FftType.IRFFT:
        return _to_real(writer, x, dtype).map(lambda y: y * scale)
    return x.map(lambda z: Pair(z.real * scale, z.imag * scale)) if kind == FftType.IFFT else x
