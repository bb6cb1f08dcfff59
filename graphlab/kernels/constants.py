"""A kernel's constants: small ones are part of its code, and large ones are operands."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from graphlab.graph import compat
from graphlab.graph.interning import held_once
from graphlab.kernels.ir.program import Buffer, Statement, count_uses

_LARGEST_EMBEDDED = 2**14


def passed_constants(statements: Sequence[Statement], first: int) -> list[Buffer]:
    """Make the large constants operands, from the position `first` on."""
    large = [
        b for b in count_uses(statements) if b.data is not None and b.nbytes > _LARGEST_EMBEDDED
    ]
    for position, buffer in enumerate(large, first):
        buffer.operand = position
    return large


def as_operand(buffer: Buffer) -> Any:
    """A constant in the order in which the kernel reads it. Kernels that agree on it share it."""
    assert buffer.data is not None
    if buffer.origin is not None and buffer.data.flags.c_contiguous:
        return buffer.origin
    cpu = jax.local_devices(backend="cpu")[0]
    with (
        compat.eagerly(),
        jax.enable_x64(True),
        jax.default_device(cpu),
        jax.transfer_guard("allow"),
    ):
        return held_once(jax.device_put(np.ascontiguousarray(buffer.data)))
