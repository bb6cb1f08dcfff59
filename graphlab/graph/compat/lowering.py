"""The hook between JAX's transformations and its lowering.

It stands where JAX has expanded hijax, discharged Refs, dropped dead code and chosen the devices.
All of that, like the placement of the results, therefore follows from the user's own program.
"""

import collections
import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax

from graphlab.graph.compat import marks, settings
from graphlab.graph.compat.internals import core, dispatch, pjit, pxla
from graphlab.graph.compat.jaxprs import Jaxpr, holds_64_bits, remembered, replace
from graphlab.graph.compat.marks import Rewrite, Site

HOOKED = {"_pjit_lower": pjit, "hoist_constants_as_args": pxla, "_cached_lowering_to_hlo": pxla}
"""The functions that are wrapped, and their modules. The first calls the other two."""


def on_jit_lowering(name: str, rewrite: Rewrite) -> None:
    """Have JAX lower `rewrite(body, site)` in place of the body of every `jit` with this name.

    The new body has the types of the old. It may hold new constants, and further marked `jit`s.
    """
    install()
    marks.BY_NAME[name] = lambda body, site: remembered(
        body, (rewrite, site), lambda: rewrite(body, site)
    )


def intercept(name: marks.Marked, lower: Callable[[], object]) -> tuple[Jaxpr, Site]:
    """What the rewrite of `name` gets when `lower()` lowers that function. It stops there."""
    token = _wanted.set(name)
    try:
        lower()
    except _Intercepted as found:
        return found.args[0], found.args[1]
    finally:
        _wanted.reset(token)
    raise RuntimeError(f"JAX lowered {name} without passing through graphlab's hook.")


@dataclasses.dataclass
class _Lowering:
    """One program on its way through `_pjit_lower`.

    `arguments` gives the types and names of all its arguments, the positions of those it uses,
    and which of the latter are donated.
    """

    rewrite: Rewrite | None
    arguments: Callable[[], tuple[Any, Collection[int], Sequence[bool]]]
    is_wanted: bool
    rewritten: Jaxpr | None = None


class _NewConstants(Exception):
    """The rewritten program has other constants than JAX has just made arguments of."""


class _Intercepted(Exception):
    """Carries a jaxpr and its site out of JAX."""


_current: contextvars.ContextVar[_Lowering | None] = contextvars.ContextVar("jit", default=None)
_wanted: contextvars.ContextVar[str | None] = contextvars.ContextVar("wanted", default=None)


def _lower_program(lower: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    jaxpr, donated, name, xla_options = args[0], args[5], args[7], args[-1]
    rewrite, is_wanted = marks.rewrite_of(name), _wanted.get() == name
    # JAX caches this call by its arguments, so the name has to tell the modes apart.
    if rewrite and is_wanted:
        name = marks.Marked(str(name), rewrite, token=object())
    elif not rewrite and (mode := settings.default_mode()) and (chosen := mode(jaxpr)):
        name, rewrite = marks.Marked(name, chosen, token=mode), chosen
    if tuned := getattr(rewrite, "compiler_options", None):
        xla_options = tuple({**tuned, **dict(xla_options)}.items())
    args = (*args[:7], name, *args[8:-1], xla_options)

    def arguments() -> tuple[Any, Collection[int], Sequence[bool]]:
        if "kept_var_idx" in kwargs:
            return kwargs["all_args_info"], kwargs["kept_var_idx"], donated
        flags, kept = pxla._dce_jaxpr(jaxpr, args[8], tuple(donated))[1:3]  # JAX has cached this.
        return pxla.AllArgsInfo(jaxpr.in_avals, jaxpr.jaxpr.debug_info), kept, flags

    token = _current.set(_Lowering(rewrite, arguments, is_wanted))
    try:
        with contextlib.suppress(_NewConstants):  # It is raised before anything is lowered.
            return lower(*args, **kwargs)
        return lower(*args, **kwargs)
    finally:
        _current.reset(token)


def _hoist_constants(hoist: Callable[..., Any], jaxpr: Jaxpr, *args: Any, **kwargs: Any) -> Any:
    lowering = _current.get()
    if lowering is None or lowering.rewritten is None:
        return hoist(jaxpr, *args, **kwargs)
    with settings.any_constants():
        return hoist(lowering.rewritten, *args, **kwargs)


def _lower_module(lower: Callable[..., Any], jaxpr: Jaxpr, *args: Any, **kwargs: Any) -> Any:
    lowering = _current.get()
    if lowering is None:
        return lower(jaxpr, *args, **kwargs)
    with settings.any_constants():
        if lowering.rewritten is None:
            parameters, devices, platforms = kwargs["lowering_parameters"], args[-7], args[-1]
            site = Site(tuple(platforms), devices > 1, parameters.for_export)
            new = lowering.rewritten = marks.after(_rewritten(lowering, jaxpr, site), site)
            if new is not jaxpr and parameters.hoist_constants_as_args:
                lowering.rewritten = _placed_like(jaxpr, new)
                if list(map(id, _hoisted(lowering.rewritten))) != list(map(id, _hoisted(jaxpr))):
                    raise _NewConstants
        # A rewrite for one device may add a primitive that asks for it, only to count it.
        adds_one = lowering.rewritten is not jaxpr and args[-7:-5] == (1, None)
        if adds_one and dispatch.jaxpr_has_prim_requiring_devices(lowering.rewritten.jaxpr):
            args = (*args[:-6], tuple(jax.devices()[:1]), *args[-5:])
        # Some ops that rewrites make cannot be lowered for a type that is only locally allowed.
        x64 = lowering.rewritten is not jaxpr and holds_64_bits(lowering.rewritten.jaxpr)
        with jax.enable_x64(True) if x64 else contextlib.nullcontext():
            return lower(lowering.rewritten, *args, **kwargs)


def _rewritten(lowering: _Lowering, jaxpr: Jaxpr, site: Site) -> Jaxpr:
    """The rewrite sees every argument, so that its result can be called as the function is."""
    if lowering.rewrite is None:
        return jaxpr
    every, kept, flags = lowering.arguments()
    unused = [i for i in range(len(every.in_avals)) if i not in kept]

    def with_unused() -> Jaxpr:
        invars = list(jaxpr.jaxpr.invars)
        for i in unused:
            invars.insert(i, core.Var(every.in_avals[i]))
        return replace(jaxpr, invars=invars, debug_info=every.debug_info)

    def without_unused() -> Jaxpr:
        dropped = set(unused)
        invars = [var for i, var in enumerate(new.jaxpr.invars) if i not in dropped]
        return replace(new, invars=invars, debug_info=jaxpr.jaxpr.debug_info)

    whole = remembered(jaxpr, tuple(unused), with_unused) if unused else jaxpr
    body = marks.before(lowering.rewrite, whole, site)
    # The Refs that the function closes over come after its arguments.
    donated = [at for at, flag in zip(sorted(kept), flags, strict=False) if flag]
    site = dataclasses.replace(site, donations=_paired_with_results(whole, donated))
    if lowering.is_wanted:
        raise _Intercepted(body, site)
    new = lowering.rewrite(body, site)
    if new is whole:
        return jaxpr
    return remembered(new, tuple(unused), without_unused) if unused else new


def _paired_with_results(jaxpr: Jaxpr, donated: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """As JAX has it, each result in turn takes the first donated argument of its type."""

    def type_of(aval: Any) -> Any:
        return getattr(aval, "shape", None), getattr(aval, "dtype", None)

    waiting: dict[Any, collections.deque[int]] = collections.defaultdict(collections.deque)
    for at in donated:
        waiting[type_of(jaxpr.jaxpr.invars[at].aval)].append(at)
    queues = enumerate(waiting[type_of(aval)] for aval in jaxpr.out_avals)
    return tuple((queue.popleft(), result) for result, queue in queues if queue)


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

    return remembered(new, "placed", make)


@functools.cache
def install() -> None:
    """Wrap JAX's functions, once. A program without a mark is lowered as it always was."""
    if missing := [name for name, module in HOOKED.items() if not hasattr(module, name)]:
        raise RuntimeError(
            f"graphlab cannot optimise under JAX {jax.__version__}, which has no "
            f"{missing[0]}. Install a version of JAX that graphlab supports."
        )
    wrappers: tuple[Any, ...] = _lower_program, _hoist_constants, _lower_module
    for (name, module), wrapper in zip(HOOKED.items(), wrappers, strict=True):
        original = getattr(module, name)
        if not isinstance(original, functools.partial):  # Another thread may have come first.
            setattr(module, name, functools.partial(wrapper, original))
