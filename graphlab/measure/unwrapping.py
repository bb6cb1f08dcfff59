"""The plain call behind an optimised function, for the tools that set one beside `jax.jit`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from graphlab.calling.jitting import origin_of
from graphlab.graph import Pass, compat
from graphlab.levels import O3


def unwrapped(
    fn: Callable[..., Any], args: tuple[Any, ...], pipeline: Pass | None, options: Mapping[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...], Pass, dict[str, Any]]:
    """The function, arguments, pipeline and options to measure. The default pipeline is `O3`.

    What `optimize` made would be optimised on both sides. It stands for the function that it was
    made from, and brings its own pipeline and options as the defaults.
    """
    if inspect.ismethod(fn) and origin_of(fn.__func__):
        return unwrapped(fn.__func__, (fn.__self__, *args), pipeline, options)
    if not (origin := origin_of(fn)):
        return fn, args, O3 if pipeline is None else pipeline, dict(options)
    known = inspect.signature(compat.jit).parameters  # NNX and Equinox have further options.
    own = {name: option for name, option in origin.jit_options.items() if name in known}
    own |= {"freeze": origin.freeze, "device": origin.optimizer.device, **options}
    return origin.fn, args, origin.optimizer.pipeline if pipeline is None else pipeline, own
