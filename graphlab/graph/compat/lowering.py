"""The hook between JAX's transformations and its lowering.

It stands where JAX has expanded hijax, discharged Refs, dropped dead code and chosen the devices.
All of that, like the placement of the results, therefore follows from the user's own program.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from graphlab.graph.compat import marks
from graphlab.graph.compat.internals import core, pxla
from graphlab.graph.compat.jaxprs import Jaxpr, replace
from graphlab.graph.compat.marks import Rewrite, Site

HOOKED = ("lower_sharding_computation", "hoist_constants_as_args", "_cached_lowering_to_hlo")
"""The functions of `pxla` that are wrapped. The first calls the other two."""


def on_jit_lowering(name: str, rewrite: Rewrite) -> None:
    """Have JAX lower `rewrite(body, site)` in place of the body of every `jit` with this name.

    The new body has the types of the old. It may hold new constants, and further marked `jit`s.
    """
    install()
    marks.BY_NAME[name] = rewrite


@dataclasses.dataclass
class _Lowering:
    """One program on its way through `lower_sharding_computation`."""

    name: str
    rewritten: Jaxpr | None = None


class _NewConstants(Exception):
    """The rewritten program has other constants than JAX has just made arguments of."""


_current: contextvars.ContextVar[_Lowering | None] = contextvars.ContextVar("jit", default=None)


def _lower_program(lower: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _, _, name, *_ = args
    token = _current.set(_Lowering(name))
    try:
        with contextlib.suppress(_NewConstants):  # It is raised before anything is lowered.
            return lower(*args, **kwargs)
        return lower(*args, **kwargs)
    finally:
        _current.reset(token)


def _hoist_constants(hoist: Callable[..., Any], jaxpr: Jaxpr, *args: Any, **kwargs: Any) -> Any:
    lowering = _current.get()
    if lowering and lowering.rewritten is not None:
        jaxpr = lowering.rewritten
    return hoist(jaxpr, *args, **kwargs)


def _lower_module(lower: Callable[..., Any], jaxpr: Jaxpr, *args: Any, **kwargs: Any) -> Any:
    lowering = _current.get()
    if lowering is None:
        return lower(jaxpr, *args, **kwargs)
    if lowering.rewritten is None:
        parameters, devices, platforms = kwargs["lowering_parameters"], args[-7], args[-1]
        site = Site(tuple(platforms), devices > 1, parameters.for_export)
        new = lowering.rewritten = _rewritten(lowering, jaxpr, site)
        if new is not jaxpr and parameters.hoist_constants_as_args:
            lowering.rewritten = _placed_like(jaxpr, new)
            if list(map(id, _hoisted(lowering.rewritten))) != list(map(id, _hoisted(jaxpr))):
                raise _NewConstants
    return lower(lowering.rewritten, *args, **kwargs)


def _rewritten(lowering: _Lowering, jaxpr: Jaxpr, site: Site) -> Jaxpr:
    if rewrite := marks.rewrite_of(lowering.name):
        body = marks.before(rewrite, jaxpr, site)
        jaxpr = marks.remembered(body, (rewrite, site), lambda: rewrite(body, site))
    return marks.after(jaxpr, site)


def _hoisted(jaxpr: Jaxpr) -> list[Any]:
    return [data for data, _ in core.jaxpr_const_args(jaxpr.jaxpr)]


def _placed_like(old: Jaxpr, new: Jaxpr) -> Jaxpr:
    """`new`, holding the constants of `old` that tie a call to their devices."""

    def make() -> Jaxpr:
        held = set(map(id, _hoisted(new)))
        dropped = {
            core.Var(aval): data
            for data, aval in core.jaxpr_const_args(old.jaxpr)
            if isinstance(data, jax.Array) and data.committed and id(data) not in held
        }
        own = dict(zip(new.jaxpr.constvars, new.consts, strict=True))
        return replace(new, consts={**own, **dropped}) if dropped else new

    return marks.remembered(new, "placed", make)


@functools.cache
def install() -> None:
    """Wrap JAX's functions, once. A program without a mark is lowered as it always was."""
    if missing := [name for name in HOOKED if not hasattr(pxla, name)]:
        raise RuntimeError(
            f"graphlab cannot optimise under JAX {jax.__version__}, which has no "
            f"pxla.{missing[0]}. Install a version of JAX that graphlab supports."
        )
    wrappers = _lower_program, _hoist_constants, _lower_module
    for name, wrapper in zip(HOOKED, wrappers, strict=True):
        setattr(pxla, name, functools.partial(wrapper, getattr(pxla, name)))
