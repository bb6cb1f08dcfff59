"""Choosing each nest's vector axis and each buffer's minor dimension, which depend on each other.

From a few starting points, nests and buffers take turns at suiting one another. The best outcome
is then mended nest by nest.
"""

import collections
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.expressions import Expr
from graphlab.kernels.ir.program import Buffer, Copy, Nest, Statement, transform
from graphlab.kernels.scheduling.cost import CostModel, minor_of, trips_of
from graphlab.targets import Machine

_ROUNDS = 3
_MOVED = 0.05
_REGRET = 0.9
"""What a change of layout must bring the cycles down to."""
REPACKING = 0.55
"""Cycles to copy an element into another layout."""


class _Option(NamedTuple):
    """A vector axis: its cycles over the whole kernel, and those that each layout would add."""

    axis: Expr | None
    cycles: float
    wishes: list[tuple[Buffer, int, float]]


Enclosing = tuple[tuple[Statement, float], ...]
"""The compound statements around a nest from the outermost, each with how often it starts."""


def _placed(
    statements: list[Statement], trips: float = 1, around: Enclosing = ()
) -> Iterator[tuple[Nest, float, Enclosing]]:
    for statement in statements:
        if isinstance(statement, Nest | Copy):
            yield statement if isinstance(statement, Nest) else statement.as_nest(), trips, around
        for body in statement.bodies:
            yield from _placed(body, trips * trips_of(statement), (*around, (statement, trips)))


def _is_needless_move(buffer: Buffer, dim: int, lanes: int, machine: Machine) -> bool:
    """Whether a large buffer's own rows would fill vectors too, and so are better streamed."""
    last = next(d for d in reversed(range(len(buffer.shape))) if buffer.shape[d] > 1)
    return dim != last and buffer.shape[last] >= 2 * lanes and buffer.nbytes > machine.l2_bytes / 2


def _options(nest: Nest, trips: float, around: Enclosing, model: CostModel) -> list[_Option]:
    profile, options = model.profile(nest), []
    for axis in profile.vector_axes():
        cycles, wishes = trips * profile.cycles(axis, {}), []
        for (buffer, at), dim, extra, is_load in profile.strides(axis):
            extra *= trips
            if is_load and dim is not None and buffer not in nest.writes:
                starts = next((n for s, n in around if buffer not in s.writes), trips)
                extra = min(
                    extra,
                    starts
                    * REPACKING
                    * math.prod(i.high - i.low + 1 for i in at)
                    * (buffer.data is None),
                )
            if dim is None:
                cycles += extra
            else:
                wishes.append((buffer, dim, extra))
                if _is_needless_move(buffer, dim, profile.lanes, model.machine):
                    cycles += trips * _MOVED * profile.points(ex.axes_of(at))
        options.append(_Option(axis, cycles, wishes))
    return options


def _cost(option: _Option, minors: dict[Buffer, int | None]) -> float:
    """A buffer that is not in `minors` is taken to suit the option."""
    return option.cycles + sum([c for b, dim, c in option.wishes if minors.get(b, dim) != dim])


def _longest(options: list[_Option], free: dict[Buffer, int | None]) -> _Option:
    least = min(_cost(option, free) for option in options)
    good = [option for option in options if option.cycles <= 1.3 * least]
    return max(good[::-1], key=lambda option: option.axis.extent if option.axis is not None else 0)


def _refine(
    choices: list[list[_Option]], minors: dict[Buffer, int | None], free: set[Buffer]
) -> None:
    """Grant a nest the layouts that it wishes for, wherever the others lose less than it gains."""
    users: dict[Buffer, set[int]] = collections.defaultdict(set)
    for number, options in enumerate(choices):
        for option in options:
            for buffer, _, _ in option.wishes:
                users[buffer].add(number)

    def cycles(numbers: Iterable[int]) -> float:
        return sum(min(_cost(option, minors) for option in choices[n]) for n in sorted(numbers))

    for number, options in enumerate(choices):
        for option in options:
            wished = {b: dim for b, dim, _ in option.wishes if b in free and minors[b] != dim}
            if wished and option.cycles < _REGRET * cycles([number]):
                affected = set().union(*map(users.__getitem__, wished))
                before, kept = cycles(affected), {buffer: minors[buffer] for buffer in wished}
                minors.update(wished)
                if cycles(affected) > _REGRET * before:
                    minors.update(kept)


def choose_layouts(statements: list[Statement], model: CostModel) -> None:
    """Set `minor` in the buffers that the kernel owns."""
    choices = [
        _options(*placed, model)
        for placed in _placed(statements)
        if placed[0].axes or placed[0].reduced
    ]
    plain = {
        b: minor_of(b) for options in choices for option in options for b, _, _ in option.wishes
    }
    free = {b for b in plain if b.is_scratch and sum(n > 1 for n in b.shape) > 1}
    fixed = {buffer: dim for buffer, dim in plain.items() if buffer not in free}

    def best(minors: dict[Buffer, int | None]) -> list[_Option]:
        return [min(options, key=lambda option: _cost(option, minors)) for options in choices]

    def settle(chosen: list[_Option]) -> tuple[float, dict[Buffer, int | None]]:
        minors = plain
        for _ in range(_ROUNDS):
            votes: dict[Buffer, collections.Counter[int]] = collections.defaultdict(
                collections.Counter
            )
            for option in chosen:
                for buffer, dim, cycles in option.wishes:
                    if buffer in free:
                        votes[buffer][dim] += cycles  # type: ignore[assignment]
            minors = {**plain, **{b: max(v, key=lambda d: (v[d], d)) for b, v in votes.items()}}
            before, chosen = chosen, best(minors)
            if all(a is b for a, b in zip(before, chosen, strict=True)):
                break
        return sum(_cost(option, minors) for option in chosen), minors

    if free:
        starts = best(plain), best(fixed), [_longest(options, fixed) for options in choices]
        _, minors = min(map(settle, starts), key=lambda settled: settled[0])
        _refine(choices, minors, free)
        for buffer in free:
            buffer.minor = None if minors[buffer] == plain[buffer] else minors[buffer]


def choose_vector(nest: Nest, model: CostModel, trips: float = 1, around: Enclosing = ()) -> Nest:
    """Set the vector axis that suits the layouts as they are."""
    if nest.axes or nest.reduced:
        options = _options(nest, trips, around, model)
        minors = {buffer: minor_of(buffer) for buffer, _ in nest.accesses}
        nest.vector = min(options, key=lambda option: _cost(option, minors)).axis
    return nest


def vectorise(statements: list[Statement], model: CostModel) -> list[Statement]:
    """Make nests of the copies that remain, and give every nest its vector axis."""
    statements = transform(statements, lambda s: [s.as_nest() if isinstance(s, Copy) else s])
    for nest, trips, around in _placed(statements):
        choose_vector(nest, model, trips, around)
    return statements
