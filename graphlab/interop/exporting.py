"""`export`: an optimised function as a file that needs only JAX to run."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax

from graphlab.analysis.sizes import expecting
from graphlab.calling.jitting import origin_of
from graphlab.calling.modules import equinox_modules, nnx_objects
from graphlab.calling.selection import (
    Arguments,
    Choice,
    Key,
    apply,
    by_key,
    in_shardings_by_key,
    select,
    static_keys,
)
from graphlab.calling.snapshots import Snapshot
from graphlab.graph.target import as_target
from graphlab.interop.reports import Gap, gaps
from graphlab.levels import O3
from graphlab.optimize import optimize
from graphlab.pipeline import as_pipeline
from graphlab.run import Run

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
# Options of a library's own jit, which mean nothing to a function that only reads its weights.
_LIBRARY_OPTIONS = ("donate", "graph", "graph_updates")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Export:
    """A `jax.export.Exported`, the run behind it, and what exporting cost.

    `lost_rules` fire less often than with the example's own batch size. `lost_options` are the
    XLA options that a file cannot hold; give them to `jax.jit` where it is loaded.
    """

    exported: jax.export.Exported
    run: Run
    lost_rules: dict[str, Gap]
    lost_options: dict[str, Any]

    def __call__(self, *args: Any) -> Any:
        return self.exported.call(*args)

    def save(self, path: str | os.PathLike[str], *, vjp_order: int = 0) -> None:
        """Write what `jax.export.deserialize` reads. With `vjp_order=1` it has a gradient."""
        Path(path).write_bytes(self.exported.serialize(vjp_order))

    def __repr__(self) -> str:
        types = ", ".join(aval.str_short(short_dtypes=True) for aval in self.exported.in_avals)
        lines = [f"{self.exported.fun_name}({types}) for {self.exported.platforms[0]}."]
        if self.lost_rules:
            lines.append("Hits with a fixed batch size against a symbolic one:")
            lines += map(str, self.lost_rules.values())
        if self.lost_options:
            lines.append(f"The file holds no XLA options; pass jax.jit {self.lost_options}.")
        return "\n".join(lines) if lines[1:] else f"{lines[0]} No rule or option was lost."


def export(
    fn: Callable[..., Any],
    *args: Any,
    platform: str | None = None,
    symbolic_batch: bool | Choice = False,
    path: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Export:
    """Optimise `fn` for `platform` ("cpu", "cuda", "rocm" or "tpu"), and export it to `path`.

    `args` are arrays or `jax.ShapeDtypeStruct`s. `options` are those of `optimize`; a function
    that is already optimised brings its own. Frozen and static arguments go into the file, and the
    exported function takes the others. `symbolic_batch` leaves the first axis open: of the
    arguments with these positions or names, or with True of all that the function takes.

    >>> def layer(w, x):
    ...     return jnp.tanh(x @ w)
    >>> w, x = jnp.ones((3, 2)), jnp.ones((4, 3))
    >>> shipped = graphlab.export(layer, w, x, platform="cpu", freeze="w", symbolic_batch=True)
    >>> shipped
    layer(f32[batch,3]) for cpu. No rule or option was lost.
    >>> shipped(jnp.ones((7, 3))).shape
    (7, 2)
    """
    filtered = False
    if origin := origin_of(fn):
        own = {"pipeline": origin.optimizer.pipeline, "device": origin.optimizer.device}
        inherited = {k: v for k, v in origin.jit_options.items() if k not in _LIBRARY_OPTIONS}
        options = {**own, "freeze": origin.freeze, **inherited, **options}
        fn, filtered = origin.fn, origin.filtered
    if not callable(fn):
        raise TypeError(f"export takes a function and its arguments, not a {type(fn).__name__}.")
    platform = _platform(platform, options.pop("device", None))
    pipeline = as_pipeline(options.pop("pipeline", O3))
    lost_options = {**pipeline.compiler_options, **(options.pop("compiler_options", None) or {})}
    given, static = by_key(args, {}), static_keys(fn, options, len(args))
    frozen = select(fn, options.pop("freeze", None), "freeze") - static
    _refuse_modules({key: arg for key, arg in given.items() if key not in frozen | static})
    if filtered:
        static |= {key for key, arg in given.items() if key not in frozen and _has_no_array(arg)}
    snapshot = Snapshot(given, frozen, {})
    options = _options_for_the_rest(fn, options, given, static, frozen)
    fixed = opened = snapshot.rest(given)
    sizes: dict[str, int] = {}
    if symbolic_batch is not False:
        every = symbolic_batch is True
        keys = set(given) if every else select(fn, symbolic_batch, "symbolic_batch")
        opened, sizes["batch"] = _with_symbolic_batch(fixed, keys - static - frozen)

    def exported(bound: Callable[..., Any]) -> Export:
        fast = optimize(bound, pipeline=pipeline, **options)
        exporter, inner = jax.export.export(fast, platforms=[platform]), fast.graphlab_origin
        runs = [inner.run_of(functools.partial(apply, exporter, call)) for call in (fixed, opened)]
        return Export(apply(exporter, opened), runs[1], gaps(*runs), lost_options)

    with expecting(sizes):
        result = snapshot.build_into(fn, exported, filtered=filtered, placed=False)
    if path is not None:
        result.save(path)
    return result


def _platform(platform: str | None, device: Any) -> str:
    if platform is None:
        platform = device if device in _PLATFORMS else as_target(device).platform
        return "cuda" if platform == "gpu" else platform
    if platform not in _PLATFORMS:
        raise ValueError(f"Cannot export for {platform!r}. Name one of {', '.join(_PLATFORMS)}.")
    return platform


def _options_for_the_rest(
    fn: Callable[..., Any],
    options: dict[str, Any],
    given: Arguments,
    static: Collection[Key],
    frozen: Collection[Key],
) -> dict[str, Any]:
    """The options of a `jit` to which the frozen arguments are static too, and so are not in the
    exported function's signature."""
    built_in = [key for key in given if key in static or key in frozen]
    donation = jax.tree.leaves([options.get("donate_argnums"), options.get("donate_argnames")])
    donated = select(fn, donation, "donate_argnums")
    changed = {
        "static_argnums": built_in,
        "static_argnames": (),
        "donate_argnums": [key for key in given if key in donated and key not in built_in],
        "donate_argnames": (),
    }
    if shardings := in_shardings_by_key(options, given, static):
        changed["in_shardings"] = [at for key, at in shardings.items() if key not in frozen]
    return {**options, **changed}


def _has_no_array(arg: Any) -> bool:
    return not any(hasattr(leaf, "shape") for leaf in jax.tree.leaves(arg))


def _refuse_modules(given: Arguments) -> None:
    for key, arg in given.items():
        if nnx_objects(arg) or equinox_modules(arg):
            raise TypeError(
                f"Argument {key} holds a module, which an exported function cannot take. "
                f"Add freeze={key} to put its weights in the file."
            )


def _with_symbolic_batch(given: Arguments, keys: Collection[Key]) -> tuple[Arguments, int]:
    """The arguments with their first axis open, and the size that it had."""
    chosen = {key: arg for key, arg in given.items() if key in keys}
    sizes = {_shape(leaf)[0] for leaf in jax.tree.leaves(chosen) if _shape(leaf)}
    if len(sizes) != 1:
        found = f"first axes of sizes {sorted(sizes)}" if sizes else "no first axis"
        raise ValueError(
            f"The arguments with a symbolic batch have {found}. Name the batched ones, as in "
            'symbolic_batch="x", or freeze the weights.'
        )
    (batch,) = jax.export.symbolic_shape("batch")

    def opened(leaf: Any) -> Any:
        if not _shape(leaf):
            return leaf
        aval = jax.typeof(leaf)
        return jax.ShapeDtypeStruct((batch, *aval.shape[1:]), aval.dtype, weak_type=aval.weak_type)

    return {**given, **jax.tree.map(opened, chosen)}, sizes.pop()


def _shape(leaf: Any) -> tuple[int, ...]:
    return getattr(leaf, "shape", ())
