"""Which outputs of a convolution a NaN or infinite weight spoils, as in XLA on a CPU."""

import contextlib
import functools
import operator
from collections.abc import Iterator

from graphlab.graph import Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Branch, Index, point
from graphlab.kernels.lowering.products import product
from graphlab.kernels.lowering.reductions import reduction
from graphlab.kernels.lowering.tensors import (
    Element,
    Tensor,
    constant,
    interleaved,
    parts,
    scalar_types,
    without,
)
from graphlab.kernels.lowering.writer import Writer, stores


def xla_skips_zeros(node: Node) -> bool:
    """Whether XLA leaves out the padding and holes. Otherwise it multiplies them by their weights.

    It shows only where a weight is not finite.
    """
    spreads = node.params["lhs_dilation"]
    if scalar_types(node.output.dtype)[0] != ex.F32 or len(spreads) > 3:
        return True
    return (
        max(spreads, default=1) > 1 and len(spreads) < 3 and node.params["feature_group_count"] == 1
    )


@contextlib.contextmanager
def unless_finite(writer: Writer, x: Tensor) -> Iterator[None]:
    """What is written inside runs only if some element of `x` is not finite."""

    def is_spoiled(_: Index, over: Index) -> Expr:
        zeros = functools.reduce(operator.add, (part - part for part in parts(x.read(over))))
        return ex.convert(ex.is_nan(zeros), ex.I32)

    flag = writer.stored(reduction(writer, "or", (), x.shape, is_spoiled, ex.I32))
    with writer.block() as body:
        yield
    writer.append(Branch(([], body), rare=True, flag=flag.buffers[0]))


def spoil_features(writer: Writer, node: Node, result: Tensor, kernel: Tensor) -> None:
    """Make NaN of each feature that has a weight that is not finite, as zero times that is."""
    dtype, (_, kernel_dims, out_dims) = node.output.dtype, node.params["dimension_numbers"]
    features = kernel_dims[:1]

    def term(at: Index, over: Index) -> Element:
        return product(constant(0, dtype), kernel.read(interleaved(over, features, at)), dtype)

    shape, others = (kernel.shape[features[0]],), without(kernel.shape, features)
    zeros, at = reduction(writer, "add", shape, others, term, dtype), point(result.shape)
    writer.update(at, stores(result, at, zeros.read((at[out_dims[1]],)), "add"))
