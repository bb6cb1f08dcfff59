"""JAX's settings, as far as they could disturb graphlab's own tracing and folding."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from graphlab.graph.compat.internals import config

# These check the user's code, or are spent by the time that it is a jaxpr.
_NEUTRAL = {
    "jax_check_static_indices": False,
    "jax_check_tracer_leaks": False,
    "jax_custom_jvp3": False,
    "jax_custom_vjp3": False,
    "jax_debug_infs": False,
    "jax_debug_key_reuse": False,
    "jax_debug_nans": False,
    "jax_disable_jit": False,
    "jax_eager_constant_folding": False,
    "jax_error_checking_behavior_divide": "ignore",
    "jax_error_checking_behavior_nan": "ignore",
    "jax_error_checking_behavior_oob": "ignore",
    "jax_no_execution": False,
    "jax_no_tracing": False,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_remat3": False,
    "jax_scan3": False,
    "jax_transfer_guard_device_to_device": None,
    "jax_transfer_guard_device_to_host": None,
    "jax_transfer_guard_host_to_device": None,
}


def neutral_settings() -> contextlib.AbstractContextManager[None]:
    """For code that is graphlab's and not the user's."""
    return _using(_NEUTRAL)


def any_constants() -> contextlib.AbstractContextManager[None]:
    """The limit on constants is for what a user closes over, and not for what is folded."""
    return _using({"jax_allowed_constants_max_bytes": -1})


def keeping_names() -> contextlib.AbstractContextManager[None]:
    """JAX's persistent cache would otherwise serve a program that differs only in its scopes."""
    return _using({"jax_compilation_cache_include_metadata_in_key": True})


@contextlib.contextmanager
def _using(settings: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, neutral in settings.items():
            setting: Any = config.config._value_holders.get(name)  # A version may lack it.
            if setting is not None and setting.value != neutral:
                stack.enter_context(setting(neutral))
        yield


# Part of the key of every compiled call, but not of traces, which are the same in every mode.
_default = config.config_ext.Config("graphlab_default", None, include_in_jit_key=True)


def default_mode() -> Callable[[Any], Any] | None:
    """The function that chooses a rewrite, or None, for each program that has no mark."""
    return _default.value or None


def swap_default_mode(mode: Callable[[Any], Any] | None) -> Any:
    """Set the mode for every thread, and return the one before it."""
    previous = _default.get_global()
    _default.set_global(mode)
    return previous


@contextlib.contextmanager
def plain_jit() -> Iterator[None]:
    """In this thread `jax.jit` optimises nothing, despite `enable` or `jax.jit = optimize`."""
    previous = _default.swap_local(False)
    try:
        yield
    finally:
        _default.set_local(previous)


def is_plain_jit_wanted() -> bool:
    return _default.value is False
