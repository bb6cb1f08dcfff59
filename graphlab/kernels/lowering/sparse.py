"""Products with a sparse matrix whose rows are compressed, a row at a time."""

from graphlab.graph import Node
from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.program import point, reduce
from graphlab.kernels.lowering.indexing import clamped_start
from graphlab.kernels.lowering.table import lowers
from graphlab.kernels.lowering.tensors import Tensor
from graphlab.kernels.lowering.writer import Writer, stores


def _is_plain_product(node: Node) -> bool:
    data, columns, _, dense = node.inputs
    contracted, batch = node.params["dimension_numbers"]
    plain = (
        [*map(list, contracted)] == [[1], [0]] and not any(batch) and data.ndim == columns.ndim == 1
    )
    filled = all(value.size for value in (*node.inputs, node.output))
    return (
        plain
        and filled
        and data.dtype == dense.dtype == node.output.dtype
        and data.dtype in (ex.F32, ex.F64)
    )


@lowers("bcsr_dot_general", when=_is_plain_product)
def _sparse_dot(writer: Writer, node: Node, *operands: Tensor) -> Tensor:
    """An entry whose column is out of range is padding."""
    data, columns, starts, dense = map(writer.shared, operands)
    (entries,), result = data.shape, writer.new(node.output.shape, [node.output.dtype])
    row, *rest = at = point(result.shape)
    first, end = (clamped_start(starts.read((row + k,)), entries)[0] for k in (0, 1))
    step = ex.axis("r0", entries)
    column, inside = clamped_start(columns.read((first + step,)), dense.shape[0] - 1)
    term = ex.select(inside, data.read((first + step,)) * dense.read((column, *rest)), 0)
    total = reduce("add", term, (step,), end - first)
    writer.update(at, stores(result, at, total), reduced=(step,), fill=1 / result.shape[0])
    return result
