"""Computing an array straight into the place that it would only be copied to."""

import collections

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.program import (
    Access,
    Buffer,
    Compound,
    Index,
    Nest,
    Statement,
    count_uses,
    transform,
)
from graphlab.kernels.ir.substitution import Move, substitute
from graphlab.kernels.scheduling.cost import dimension_along, minor_of


def _whole_copy(nest: Nest) -> Access | None:
    """What a nest reads, if it only copies a whole scratch buffer, keeping its minor axis."""
    (store, *others), every = nest.stores, set(nest.axes)
    if others or nest.ordered or store.value.op != "load" or len(nest.exprs) > 1:
        return None
    source, at = access = store.value.attr
    whole = all(
        i in every and i.extent == n for i, n in zip(at, source.shape, strict=True) if n > 1
    )
    if not (
        whole
        and source.is_scratch
        and source.size > 1
        and len(every) == sum(n > 1 for n in source.shape) == len(every.intersection(at))
    ):
        return None
    along = at[minor_of(source)]  # type: ignore[index]
    dim = dimension_along(store.at, along)
    same = (
        dim is not None and dim == minor_of(store.buffer) and ex.terms(store.at[dim])[0][along] == 1
    )
    return access if same and source is not store.buffer else None  # type: ignore[no-any-return]


def _into(target: Access, source: Index) -> Move:
    def move(at: Index) -> Access:
        given = dict(zip(source, at, strict=True))
        places = [ex.terms(i) for i in target.at]
        index = [
            sum((given.get(a, a) * n for a, n in terms.items()), ex.const(start))
            for terms, start in places
        ]
        return Access(target.buffer, tuple(index))

    return move


def _forward(statements: list[Statement], uses: collections.Counter[Buffer]) -> list[Statement]:
    done: list[Statement] = []
    users: dict[Buffer, list[int]] = collections.defaultdict(list)
    for statement in statements:
        if isinstance(statement, Compound):
            statement = statement.replace(
                bodies=tuple(_forward(body, uses) for body in statement.bodies)
            )
        elif isinstance(statement, Nest) and (copied := _whole_copy(statement)):
            target, earlier = Access(*statement.stores[0][:2]), users[copied.buffer]
            local = (
                count_uses([done[at] for at in earlier])[copied.buffer] + 1 == uses[copied.buffer]
            )
            if earlier and local and max(users[target.buffer], default=-1) < min(earlier):
                moves = {copied.buffer: _into(target, copied.at)}

                def change(each: Statement, moves: dict[Buffer, Move] = moves) -> list[Statement]:
                    moved = isinstance(each, Nest) and not moves.keys().isdisjoint(
                        [*each.reads, *each.writes]
                    )
                    return [each.replace(stores=substitute(each, {}, moves)) if moved else each]  # type: ignore[union-attr, arg-type]

                for at in earlier:
                    (done[at],) = transform([done[at]], change)
                users[target.buffer] += earlier
                uses[target.buffer] += uses[copied.buffer] - 2
                continue
        for buffer in {**statement.reads, **statement.writes}:
            users[buffer].append(len(done))
        done.append(statement)
    return done


def forward_copies(statements: list[Statement]) -> list[Statement]:
    """Drop each copy whose target nothing has touched since its source was first written."""
    return _forward(statements, count_uses(statements))
