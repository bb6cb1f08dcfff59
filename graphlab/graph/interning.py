"""Holding equal arrays once, however many programs have made them."""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

_held: weakref.WeakValueDictionary[Hashable, jax.Array] = weakref.WeakValueDictionary()


def held_once(array: Any) -> Any:
    """An equal array that an earlier program still holds, such as one for another batch size.

    Arrays go by their contents, since the NumPy array that a weight came from may have changed.
    """
    if not isinstance(array.dtype, np.dtype):
        return array
    # A GPU's array would keep the host's copy for good, so a twin of it is read.
    on_host = np.asarray(array if array.device.platform == "cpu" else array.copy())
    digest = hashlib.sha256(np.ascontiguousarray(on_host).reshape(-1).view(np.uint8).data).digest()
    key = jax.typeof(array), array.device, digest
    earlier = _held.get(key)
    if earlier is not None and not earlier.is_deleted():
        return earlier
    _held[key] = array
    return array
