"""Python expressions for a user's pipelines, passes and rules."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from graphlab import passes
from graphlab.levels import LEVELS
from graphlab.pipeline import Pipeline, name_of
from graphlab.rewriting import Rewrite, rewrite
from graphlab.studies.recipes import describe

unnamed: list[Any] = []
"""What the Code tab refers to that has no name, such as a lambda. It lasts as the process does."""

UNNAMED = "graphlab.views.unnamed"


def spell(item: Any) -> str:
    """An expression for `item`, in the namespace of the notebook."""
    if name := _name_in(LEVELS, item):
        return f"graphlab.{name}"
    if name := _name_in(vars(passes), item):
        return f"graphlab.passes.{name}"
    variables = dict(vars(sys.modules["__main__"]))
    variables.pop("pipeline", None)  # The code assigns to it, and must do the same when run again.
    if expression := _name_in(variables, item) or _built(item):
        return expression
    if not any(known is item for known in unnamed):
        unnamed.append(item)
    return f"{UNNAMED}[{next(i for i, known in enumerate(unnamed) if known is item)}]"


def composed(items: Iterable[str], like: Pipeline) -> str:
    """A pipeline of these expressions, with the name and the manner of `like`."""
    listed = "".join(f"{item},\n" for item in items)
    arguments = f"[\n{_indented(listed)}],\nname={like.name!r},\n"
    arguments += f"max_iterations={like.max_iterations},\n" * like.repeats
    return f"graphlab.{'pipeline' if like.repeats else 'stages'}(\n{_indented(arguments)})"


def edited(expression: str, choices: Mapping[str, str], dropped: Iterable[str]) -> str:
    if choices:
        listed = "".join(f"{site!r}: {form!r},\n" for site, form in choices.items())
        expression += f".choosing({{\n{_indented(listed)}}})"
    names = ", ".join(map(repr, dropped))
    return f"{expression}.without({names})" if names else expression


def _indented(text: str) -> str:
    return "".join(f"    {line}\n" for line in text.splitlines())


def _name_in(namespace: Mapping[str, Any], item: object) -> str | None:
    return next((k for k, v in namespace.items() if v is item and not k.startswith("_")), None)


def _built(item: Any) -> str | None:
    """The calls that make an edited level, a pipeline or a pass of rules, if plain ones do."""
    if isinstance(item, Pipeline) and not item.compiler_options:
        recipe = describe(item)
        if recipe.kind == "built-in" and recipe.name in LEVELS:
            return edited(f"graphlab.{recipe.name}", recipe.choices, recipe.dropped)
        if recipe.kind != "built-in" and not (item.dropped or item.choices):
            return composed(map(spell, item.passes), item)
    plain = rewrite([])
    if type(item) is Rewrite and (item.peephole, item.enter) == (plain.peephole, plain.enter):
        rules = [spell(rule) for rule in item.rules]
        if not any(rule.startswith(UNNAMED) for rule in rules):
            return f"graphlab.rewrite([{', '.join(rules)}], name={name_of(item)!r})"
    return None
