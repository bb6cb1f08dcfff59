"""The interactive view."""

from collections.abc import Callable
from typing import Any

from graphlab import zoo
from graphlab.graph import Pass, compat
from graphlab.levels import O3
from graphlab.measure.unwrapping import unwrapped
from graphlab.pipeline import as_pipeline
from graphlab.views.explorer.widget import Explorer

__all__ = ["Explorer", "explore"]


def explore(
    fn: Callable[..., Any] | zoo.Program | str | None = None,
    *args: Any,
    pipeline: Pass | None = None,
    **options: Any,
) -> Explorer:
    """Change a pipeline by hand, and see and measure what it does to `fn(*args)`.

    `fn` may also be a `zoo.Program` or the name of one; with none, the zoo's first is shown.
    `options` are `optimize`'s, and `kwargs=` gives the call's keywords.

    >>> explorer = graphlab.explore(lambda x: jnp.sin(x * 1), jnp.ones(3), pipeline=graphlab.O1)
    >>> dict(explorer.run.hits)
    {'identity': 1}
    """
    if fn is None or isinstance(fn, str):
        fn = zoo.load(fn or zoo.names()[0])
    if isinstance(fn, zoo.Program):
        if args:
            raise TypeError(f"The program {fn.name!r} brings its own arguments; give no others.")
        program = zoo.Program(fn.name, fn.fn, fn.args, fn.family, {**fn.options, **options})
    elif callable(fn) and not compat.is_jaxpr(fn):
        fn, args, pipeline, options = unwrapped(fn, args, pipeline, options)
        program = zoo.Program(getattr(fn, "__name__", type(fn).__name__), fn, args, options=options)
    else:
        raise TypeError(
            f"explore takes a function and then its arguments, not a {type(fn).__name__}. "
            "For a jaxpr, graphlab.draw(jaxpr) gives a picture and graphlab.O3.run(jaxpr) a record."
        )
    return Explorer(program, as_pipeline(O3 if pipeline is None else pipeline))
