"""`superoptimize`: a search over the orders and places in which rules apply.

Two queues take turns. One has the graphs by cost, and so runs downhill from wherever it can. The
other has them by their distance from the best so far, and so climbs out of a local minimum however
many cheaper graphs lie about.
"""

import dataclasses
import heapq
import itertools
import math
import time
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any

import jax
from tqdm.auto import tqdm

from graphlab.checking.programs import graph_of
from graphlab.columns import aligned
from graphlab.graph import Captured, Graph, Hit, Pass, Value, compat
from graphlab.graph.display import Displayed
from graphlab.graph.importing import as_graph
from graphlab.graph.keys import value_key
from graphlab.graph.nesting import inline_everywhere
from graphlab.passes import cse, dce
from graphlab.rewriting import Rule, rewrite
from graphlab.rewriting.candidates import Candidate, candidates
from graphlab.studies.costs import COSTS, Cost


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Superoptimization(Displayed):
    """The record of a search, which led from `original` to `graph`.

    `steps` has each rewrite on that way, with the cost after it. `costs` has the cost of every
    graph in the order in which they were tried, the original's first.
    """

    original: Graph
    graph: Graph
    cost: float
    steps: tuple[tuple[Hit, float], ...]
    costs: tuple[float, ...]
    stopped: str

    @property
    def jaxpr(self) -> compat.Jaxpr:
        return self.graph.to_jaxpr()

    @property
    def summary(self) -> str:
        change = f"cost {_figure(self.costs[0])} -> {_figure(self.cost)}"
        return f"{change}; {len(self.costs):,} graphs tried, until {self.stopped}"

    def rows(self) -> list[tuple[str, str, str]]:
        """A header, then each rewrite with its line and the cost after it, as text."""
        steps = ((hit.rule, str(hit.source), _figure(cost)) for hit, cost in self.steps)
        return [("rule", "line", "cost"), *steps]

    def __repr__(self) -> str:
        return "\n".join([self.summary, *[aligned(self.rows(), "<<>")] * bool(self.steps)])


def _figure(cost: float) -> str:
    return f"{cost:,.0f}" if 1000 <= cost < 1e15 else f"{cost:.4g}"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Superoptimizer:
    """A pass that searches. See `superoptimize`."""

    rules: tuple[Rule, ...]
    cost: str | Cost
    budget: int
    seconds: float
    tidy: tuple[Pass, ...]
    progress: bool
    name: str

    def __call__(self, program: Any) -> Any:
        """Like a pipeline, it gives a graph for a graph and a jaxpr for a jaxpr."""
        found = self.search(graph := as_graph(program, "A pass"))
        notes = (*graph.notes, *(hit for hit, _ in found.steps))
        return found.graph.with_notes(notes) if graph is program else found.jaxpr

    def search(self, program: Any, /, *args: Any, **options: Any) -> Superoptimization:
        """Search from a jaxpr, a graph, or a function with its arguments, and give the record."""
        original = graph_of(program, *args, **options).with_notes(())
        search, deadline = _Search(self, original), time.perf_counter() + self.seconds
        stopped = "no other was left"
        with tqdm(desc=self.name, total=self.budget, disable=not self.progress, leave=False) as bar:
            while search.has_moves():
                if len(search.costs) >= self.budget or time.perf_counter() > deadline:
                    stopped = (
                        f"the {'budget' if len(search.costs) >= self.budget else 'time'} ran out"
                    )
                    break
                search.move()
                bar.set_postfix_str(f"best {_figure(search.best.cost)}", refresh=False)
                bar.update(len(search.costs) - bar.n)
            bar.total = bar.n  # A notebook keeps an unfinished bar, in red.
        best = search.best
        return Superoptimization(
            original, best.graph, best.cost, best.steps, tuple(search.costs), stopped
        )

    def without(self, names: Collection[str]) -> "Superoptimizer":
        return dataclasses.replace(self, rules=tuple(r for r in self.rules if r.name not in names))

    def __repr__(self) -> str:
        return f"<pass {self.name}: {', '.join(rule.name for rule in self.rules)}>"


def superoptimize(
    rules: Iterable[Rule],
    cost: str | Cost = "model",
    *,
    budget: int = 1000,
    seconds: float = math.inf,
    tidy: Iterable[Pass] = (cse, dce),
    progress: bool = True,
    name: str = "superoptimize",
) -> Superoptimizer:
    """A pass that applies `rules` one match at a time, in search of the graph of least cost.

    `cost` is a function of a graph, or "flops", "nodes", "model" (estimated seconds) or "time"
    (measured ones). The passes in `tidy` follow each step. The search ends when it has tried
    `budget` graphs, or after `seconds`. Its `.search(program)` gives the whole record.

    >>> shapes = [(2, 3), (3, 4), (4, 5)]
    >>> right_first = graphlab.rule(lambda a, b, c: a @ b @ c, shapes=shapes)(
    ...     lambda a, b, c: a @ (b @ c)
    ... )
    >>> search = graphlab.superoptimize([right_first], cost="flops", progress=False)
    >>> a, v = jnp.ones((10, 10)), jnp.ones((10, 1))
    >>> search.search(lambda a, v: a @ a @ a @ v, a, v).summary
    'cost 4,200 -> 600; 5 graphs tried, until no other was left'
    """
    if not callable(cost) and cost not in tuple(COSTS):
        raise ValueError(f"cost is a function of a graph, or one of {list(COSTS)}; not {cost!r}.")
    if not isinstance(budget, int) or budget < 1:
        raise ValueError(f"budget is how many graphs to try, from 1; not {budget!r}.")
    listed = rewrite([rules] if isinstance(rules, Rule) else rules).rules
    return Superoptimizer(listed, cost, budget, seconds, tuple(tidy), progress, name)


@dataclasses.dataclass(eq=False)
class _State:
    """A graph that has been reached, and the moves from it that have not been made yet."""

    graph: Graph
    cost: float
    steps: tuple[tuple[Hit, float], ...]
    moves: Iterator[Candidate]
    next_move: Candidate | None = None

    def has_move(self) -> bool:
        self.next_move = self.next_move or next(self.moves, None)
        return self.next_move is not None


class _Search:
    def __init__(self, settings: Superoptimizer, original: Graph) -> None:
        self.settings = settings
        self.costs: list[float] = []
        self._traced: dict[Hashable, Any] = {}
        self._numbers: dict[Hashable, int] = {}
        self._serial, self._turns = itertools.count(), itertools.count()
        self._by_cost: list[tuple[float, int, int, _State]] = []
        self._by_distance: list[tuple[int, float, int, _State]] = []
        self.best = _State(original, self._cost(original), (), iter(()))
        start = self._tidied(inline_everywhere(original))
        self._seen = {self._identity(start)}
        self._add(start, self.best.cost if start.same_as(original) else self._cost(start), ())

    def has_moves(self) -> bool:
        for queue in (self._by_cost, self._by_distance):
            while queue and not queue[0][-1].has_move():
                heapq.heappop(queue)  # type: ignore[misc]
        return bool(self._by_cost)

    def move(self) -> None:
        """Make the next move from the head of one queue."""
        is_near = next(self._turns) % 2 and self._by_distance
        state = self._by_distance[0][-1] if is_near else self._by_cost[0][-1]
        move, state.next_move = state.next_move, None
        assert move
        rewritten = move.apply()
        hit, graph = rewritten.notes[-1], self._tidied(rewritten)
        assert isinstance(hit, Hit)
        if (identity := self._identity(graph)) not in self._seen:
            self._seen.add(identity)
            cost = self._cost(graph)
            self._add(graph, cost, (*state.steps, (hit, cost)))

    def _add(self, graph: Graph, cost: float, steps: Any) -> None:
        state = _State(graph, cost, steps, candidates(self.settings.rules, graph, self._traced))
        if cost < self.best.cost:
            self.best, self._by_distance = state, []
        heapq.heappush(self._by_cost, (cost, len(steps), next(self._serial), state))
        if steps[: len(self.best.steps)] == self.best.steps:
            heapq.heappush(self._by_distance, (len(steps), cost, next(self._serial), state))

    def _tidied(self, graph: Graph) -> Graph:
        for tidy in self.settings.tidy:
            graph = tidy(graph)
        return graph.with_notes(())

    def _cost(self, graph: Graph) -> float:
        given = self.settings.cost
        with jax.core.eval_context():  # A cost may run the graph while JAX is tracing a call.
            cost = (COSTS[given] if isinstance(given, str) else given)(graph)
        if not hasattr(cost, "__float__") or math.isnan(cost):
            raise TypeError(f"The cost of a graph must be a number, not {cost!r}.")
        self.costs.append(float(cost))
        return float(cost)

    def _identity(self, graph: Graph) -> Hashable:
        """Equal for graphs that differ only in the order of their pure nodes."""
        names: dict[Value, Hashable] = {value: at for at, value in enumerate(graph.inputs)}

        def read(values: Iterable[Value]) -> Hashable:
            return tuple([value_key(v) if isinstance(v, Captured) else names[v] for v in values])

        numbers = []
        for node in graph.nodes:
            key = node.key, read(node.inputs)
            numbers.append(number := self._numbers.setdefault(key, len(self._numbers)))
            names.update((value, (number, at)) for at, value in enumerate(node.outputs))
        return tuple(sorted(numbers)), read(graph.outputs)
