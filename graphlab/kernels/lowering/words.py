"""Products of narrow numbers, several to a 32-bit word, for the CPU's dot-product instructions.

It does not matter which terms of a sum share a word, so long as both operands agree. Of an axis
with `n` words, word `k` takes the elements `k`, `k + n` and so on. Packing then needs no shuffles.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from graphlab.graph import Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import F32, I32, Expr
from graphlab.kernels.ir.program import Buffer, Index
from graphlab.kernels.lowering.table import Lowering
from graphlab.kernels.lowering.tensors import Tensor, constant, held_in, put
from graphlab.kernels.lowering.views import padded

_LEAST_REUSE = 8
"""How often each element must be multiplied for packing it to pay."""
OFFSET = 128
"""What makes a signed byte unsigned."""


class Words(NamedTuple):
    """How a product is packed, for the instruction on up to `lanes` words of `kind`s.

    The instruction for bytes multiplies unsigned ones by signed ones. `unsigned` is the operand
    that goes first; if it is `shifted`, it has `OFFSET` added, which the caller must make up for.
    """

    kind: str
    lanes: int
    unsigned: int = 0
    shifted: bool = False

    @property
    def bits(self) -> int:
        return 8 if self.kind == "int8" else 16

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    def term(self, *words: Expr) -> Expr:
        """The sum of the products of the elements in a word of each operand."""
        pair = words[self.unsigned], words[1 - self.unsigned]
        return ex.make("dot", F32 if self.kind == "bfloat16" else I32, pair, self)

    def zero(self, side: int) -> Expr:
        """A word of zeros in one of the operands."""
        return ex.const(0x80808080 * (self.shifted and side == self.unsigned))

    def _joined(self, elements: Sequence[Any], side: int) -> Any:
        """One word from elements that are 32 bits wide, as expressions or as NumPy's arrays."""
        if self.kind == "bfloat16":
            return ((elements[0] >> 16) & 0xFFFF) | elements[1]
        mask, flip = 2**self.bits - 1, self.zero(side).attr
        fields = [(x & mask) << (self.bits * at) for at, x in enumerate(elements)]
        return functools.reduce(operator.or_, fields) ^ flip

    def packed(self, writer: Lowering, x: Tensor, dtype: Any, dim: int, side: int) -> Tensor:
        """The operand on this `side`, whose elements are `dtype`s, with `dim` packed into words."""
        size = -(-x.shape[dim] // self.per_word)
        widths = put([(0, 0)] * len(x.shape), dim, (0, size * self.per_word - x.shape[dim]))
        if x.known is not None:
            wide = np.pad(x.known.astype(F32 if self.kind == "bfloat16" else I32), widths)
            data = self._joined(np.split(wide.view(I32), self.per_word, dim), side)
            return held_in([Buffer(data.shape, I32, data=np.ascontiguousarray(data))])
        x = padded(writer, x, constant(0, dtype), [(*width, 0) for width in widths])

        def read(at: Index) -> Expr:
            elements = [x.read(put(at, dim, at[dim] + k * size)) for k in range(self.per_word)]
            word: Expr = self._joined([ex.bitcast(element, I32) for element in elements], side)
            return word

        return Tensor(put(x.shape, dim, size), read, x.depth + 1)


def words_for(writer: Lowering, node: Node, operands: Sequence[Tensor], depth: int) -> Words | None:
    """The packing for a product with `depth` terms in each sum, if it has one that pays."""
    offered, types = writer.machine.dot_products, [str(value.dtype) for value in node.inputs]
    lanes = writer.machine.vector_bytes // 4
    rarely_read = (
        x.known is None and node.output.size * depth < _LEAST_REUSE * value.size
        for x, value in zip(operands, node.inputs, strict=True)
    )
    if depth < 2 or not node.output.size or any(rarely_read):
        return None
    if types == ["bfloat16"] * 2 and node.output.dtype in (jnp.bfloat16, F32):
        return Words("bfloat16", lanes) if "bfloat16" in offered else None
    if node.output.dtype != I32 or not {"int8", "uint8", "int16"}.issuperset(types):
        return None
    if "int8" in offered and "int8" in types and "int16" not in types:
        if "uint8" in types:
            return Words("int8", lanes, types.index("uint8"))
        return Words("int8", lanes, int(operands[0].known is not None), shifted=True)
    return Words("int16", lanes) if "int16" in offered else None
