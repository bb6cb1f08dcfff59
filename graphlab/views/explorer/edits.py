"""A pipeline as the explorer's controls have changed it, and the Python code that makes it."""

import dataclasses
import re

from graphlab import passes
from graphlab.graph.cached import cached
from graphlab.levels import O0
from graphlab.pipeline import Pipeline, pipeline, stages
from graphlab.views.explorer.spelling import UNNAMED, composed, edited, spell


@dataclasses.dataclass(frozen=True)
class Edits:
    """`base` with its passes in `order`, less what is `dropped`, and with what `tune` chose.

    >>> print(Edits.of(graphlab.O1).switched("cse", on=False).code())
    import graphlab
    <BLANKLINE>
    pipeline = graphlab.O1.without('cse')
    """

    base: Pipeline
    order: tuple[int, ...]
    dropped: tuple[str, ...] = ()
    choices: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(base: Pipeline) -> "Edits":
        return Edits(base, tuple(range(len(base.passes))))

    def switched(self, name: str, *, on: bool) -> "Edits":
        dropped = {*self.dropped} - {name} if on else {*self.dropped, name}
        return dataclasses.replace(self, dropped=tuple(sorted(dropped)))

    def moved(self, place: int, by: int) -> "Edits":
        order = list(self.order)
        order.insert(max(0, place + by), order.pop(place))
        return dataclasses.replace(self, order=tuple(order))

    def tuned(self, winner: Pipeline) -> "Edits":
        """These edits, and those that a search from `self.pipeline` added."""
        if winner is O0:
            return Edits.of(O0)
        dropped = tuple(sorted({*winner.dropped} - {*self.base.dropped}))
        choices = winner.choices.items() - self.base.choices.items()
        return dataclasses.replace(self, dropped=dropped, choices=tuple(sorted(choices)))

    @property
    def is_reordered(self) -> bool:
        return self.order != tuple(sorted(self.order))

    @cached
    def pipeline(self) -> Pipeline:
        made = self.base
        if self.is_reordered:
            items, name = [made.passes[index] for index in self.order], f"{made.name} reordered"
            looped = pipeline(items, name=name, max_iterations=made.max_iterations)
            made = looped if made.repeats else stages(items, name=name)
            made = dataclasses.replace(made, compiler_options=self.base.compiler_options)
        made = made.choosing(dict(self.choices)) if self.choices else made
        return made.without(*self.dropped) if self.dropped else made

    def code(self) -> str:
        """Statements that leave the very same pipeline in `pipeline`."""
        made, options = spell(self.base), dict(self.base.compiler_options)
        lines = ["import dataclasses"] * bool(self.is_reordered and options) + [
            "import graphlab",
            "",
        ]
        if self.is_reordered:
            # A pass that has no name of its own is taken from the pipeline that holds it.
            if not re.fullmatch(r"[\w.]+", made):
                lines.append(f"base = {made}")
                made = "base"
            made = composed((self._pass(made, index) for index in self.order), self.pipeline)
        lines.append(f"pipeline = {edited(made, dict(self.choices), self.dropped)}")
        if self.is_reordered and options:
            lines.append(f"pipeline = dataclasses.replace(pipeline, compiler_options={options!r})")
        if any(UNNAMED in line for line in lines):
            lines.append(f"# {UNNAMED} lasts until this kernel ends. Give those parts variables.")
        return "\n".join(lines)

    def _pass(self, base: str, index: int) -> str:
        item = self.base.passes[index]
        exported = (name for name in passes.__all__ if getattr(passes, name) is item)
        return next((f"graphlab.passes.{name}" for name in exported), f"{base}.passes[{index}]")
