"""Pipelines as data. Built-in passes go by name; a user's go by name and a hash of their source."""

import dataclasses
import functools
import hashlib
import inspect
import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from graphlab import passes as built_in
from graphlab.graph import Pass
from graphlab.levels import LEVELS, O2, O3, QUANTIZED
from graphlab.measure.fingerprints import stable_text
from graphlab.pipeline import Pipeline, as_pipeline, name_of, pipeline, stages
from graphlab.rewriting import Rule
from graphlab.rewriting.traced import TracedPattern
from graphlab.studies.migrations import SPLIT_OFF, current_choices, current_names, current_pass
from graphlab.studies.xla_options import require_harmless

_BORROWED = "graphlab:"  # Begins the hash of a user's pass that has built-in parts.
_RETIRED = stages([], name="retired")  # Stands for a pass whose work is no longer done.


@dataclass(frozen=True)
class Recipe:
    """How to put a pass or a pipeline together again.

    >>> recipe = describe(graphlab.O1.without("cse"))
    >>> recipe.name, recipe.dropped
    ('O1', ('cse',))
    >>> assemble(recipe)
    <O1 without cse: inline, simplify, fold_constants, dce>
    """

    name: str
    kind: Literal["built-in", "pipeline", "stages", "own"]
    dropped: tuple[str, ...] = ()
    choices: dict[str, str] = field(default_factory=dict)
    compiler_options: dict[str, Any] = field(default_factory=dict)
    passes: tuple["Recipe", ...] = ()
    max_iterations: int = 0
    source: str = ""


def describe(item: Pass, outer: Sequence[str] = ()) -> Recipe:
    """The recipe of a pipeline or a pass. `outer` is what the pipelines around it have dropped."""
    name, whole = name_of(item), as_pipeline(item)
    dropped = tuple(dict.fromkeys((*outer, *whole.dropped)))
    choices = {site: form for rule in whole.rules for site, form in rule.choices.items()}
    options = dict(whole.compiler_options)
    if original := _catalogue().get(name):
        known = as_pipeline(original).names
        recipe = Recipe(name, "built-in", tuple(n for n in dropped if n in known), choices, options)
        if _outline(_edited(original, recipe)) == _outline(item):
            return recipe
    if not isinstance(item, Pipeline):
        return Recipe(
            name, "own", dropped if whole.rules else (), choices, source=source_hash(item)
        )
    return Recipe(
        name,
        "pipeline" if item.repeats else "stages",
        item.dropped,
        compiler_options=options,
        passes=tuple(describe(inner, dropped) for inner in item.passes),
        max_iterations=item.max_iterations if item.repeats else 0,
    )


def assemble(
    recipe: Recipe, passes: Iterable[Pass] = (), allow_xla_options: Collection[str] = ()
) -> Pipeline:
    """The pipeline of a recipe. `passes` are the user's own, unchanged since it was written."""
    for part in _parts(recipe):
        require_harmless(part.compiler_options, allow_xla_options)
    return as_pipeline(_build(recipe, [own for item in passes for own in as_pipeline(item).walk()]))


def _parts(recipe: Recipe) -> Iterator[Recipe]:
    yield recipe
    for inner in recipe.passes:
        yield from _parts(inner)


def _build(recipe: Recipe, own: Sequence[Pass]) -> Pass:
    if recipe.kind == "built-in":
        if not (successor := current_pass(recipe.name)):
            return _RETIRED
        recipe = _current(dataclasses.replace(recipe, name=successor))
    name, item = recipe.name, _catalogue().get(recipe.name)
    if recipe.kind == "own":
        namesakes = [_edited(given, recipe) for given in own if name_of(given) == name]
        if same := [given for given in namesakes if source_hash(given) == recipe.source]:
            return same[0]
        # Version 0.1.0 hashed its own code too, so such a hash cannot be checked.
        borrowing = [given for given in namesakes if source_hash(given).startswith(_BORROWED)]
        if borrowing and not recipe.source.startswith(_BORROWED):
            warnings.warn(f"The file is too old to tell if `{name}` has changed.", stacklevel=2)
            return borrowing[0]
        if namesakes:
            raise ValueError(f"Your pass `{name}` has changed since this pipeline was saved.")
        raise ValueError(f"`{name}` is your own pass, and no file holds code: add passes=[{name}].")
    if recipe.kind != "built-in":
        inner = [_build(part, own) for part in recipe.passes]
        inner = [part for part in inner if part is not _RETIRED]
        looping = functools.partial(pipeline, max_iterations=recipe.max_iterations)
        whole = (looping if recipe.kind == "pipeline" else stages)(inner, name=name)
        item = dataclasses.replace(whole, dropped=recipe.dropped).without(*recipe.dropped)
    elif item is None:
        raise ValueError(f"This version of graphlab has no level or pass called {name!r}.")
    as_pipeline(item).without(*recipe.dropped).choosing(recipe.choices)  # Refuses unknown names.
    return _edited(item, recipe)


def _current(recipe: Recipe) -> Recipe:
    """A built-in recipe in today's names, less its edits to what has moved to another pass."""
    item = _catalogue().get(recipe.name)
    moved = set(stages(_catalogue().values()).names) - set(as_pipeline(item or _RETIRED).names)
    dropped = [name for name in current_names(recipe.dropped) if name not in moved]
    choices = current_choices(recipe.choices).items()
    kept = {site: form for site, form in choices if site.partition("(")[0] not in moved}
    return dataclasses.replace(recipe, dropped=tuple(dropped), choices=kept)


def with_split_rules(recipe: Recipe) -> Recipe:
    """A recipe of version 0.1.0, which also drops the rules that were split off those it drops."""
    dropped = (*recipe.dropped, *(SPLIT_OFF[name] for name in recipe.dropped if name in SPLIT_OFF))
    inner = tuple(map(with_split_rules, recipe.passes))
    return dataclasses.replace(recipe, dropped=dropped, passes=inner)


def _edited(item: Pass, recipe: Recipe) -> Pass:
    """`item` with those of the recipe's edits that concern it."""
    whole = as_pipeline(item)
    choosers = {rule.name for rule in whole.rules if rule.pick}
    choices = {s: form for s, form in recipe.choices.items() if s.partition("(")[0] in choosers}
    whole = whole.choosing(choices).without(*(n for n in recipe.dropped if n in whole.names))
    if isinstance(item, Pipeline):
        return dataclasses.replace(whole, compiler_options=recipe.compiler_options)
    return whole.passes[0] if whole.passes else item


@functools.cache
def _catalogue() -> dict[str, Pass]:
    """Where names repeat, a level or an exported pass wins over a pass inside it."""
    exported = [
        *LEVELS.values(),
        QUANTIZED,
        *(getattr(built_in, name) for name in built_in.__all__),
    ]
    inner = [item for level in (O3, O2) for item in level.walk()]
    return {name_of(item): item for item in reversed([*exported, *inner])}


def _outline(item: Any) -> Hashable:
    """Equal for passes that `without` and `choosing` made alike from the same original."""
    if isinstance(item, Pipeline):
        return item.name, item.repeats, item.max_iterations, tuple(map(_outline, item.passes))
    if hasattr(item, "rules"):
        return tuple((id(rule.pattern), frozenset(rule.choices.items())) for rule in item.rules)
    return id(item)


def source_hash(item: Any) -> str:
    """A name for a pass or a function, from its source and the plain values bound to it."""
    parts = list(_sources(item))
    borrows = any(part.startswith(_BORROWED) for part in parts)
    return _BORROWED * borrows + hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _is_built_in(thing: Any) -> bool:
    if isinstance(thing, Rule):  # `choosing` copies a rule, but not its pattern.
        return any(thing.pattern is rule.pattern for rule in _built_in_rules())
    return any(thing is item for item in _catalogue().values())


@functools.cache
def _built_in_rules() -> tuple[Rule, ...]:
    return stages(_catalogue().values()).rules


def _sources(thing: Any) -> Iterator[str]:
    """The code in a pass, its rules and their patterns, and the settings bound to it."""
    if _is_built_in(thing):  # Its code changes from version to version, and its meaning does not.
        yield _BORROWED + name_of(thing)
    elif isinstance(thing, functools.partial):
        yield from _sources([thing.func, thing.args, thing.keywords])
    elif isinstance(thing, Mapping):
        yield from _sources([(key, thing[key]) for key in sorted(thing, key=str)])
    elif isinstance(thing, TracedPattern):
        yield from _sources(thing.fn)
    elif isinstance(thing, tuple | list):
        for part in thing:
            yield from _sources(part)
    elif inspect.isfunction(thing):
        function = inspect.unwrap(thing)
        yield _code(function)
        closed = inspect.getclosurevars(function).nonlocals
        yield repr({k: v for k, v in closed.items() if isinstance(v, int | float | str | type)})
    elif dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        yield from _sources(
            [getattr(thing, part.name) for part in dataclasses.fields(thing) if part.init]
        )
    elif inspect.isfunction(call := type(thing).__call__):
        yield from _sources(call)
    else:
        yield stable_text(thing)


def _code(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # Typed at a prompt that keeps no source.
        return f"{function.__code__.co_code.hex()} {function.__code__.co_names}"
