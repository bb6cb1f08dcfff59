"""Giving each tile its own buffers, and its own share of a reduction over the cut axis."""

import collections

from graphlab.kernels.ir import expressions as ex
from graphlab.kernels.ir.program import (
    Branch,
    Buffer,
    Copy,
    Nest,
    Statement,
    Store,
    Tiles,
    load,
    nests,
    reduce,
    transform,
    walk,
)
from graphlab.kernels.ir.substitution import rename, substitute
from graphlab.kernels.scheduling.cost import CostModel
from graphlab.kernels.scheduling.independence import tiled_dimensions
from graphlab.kernels.scheduling.layouts import choose_vector


def _split_reductions(tiles: Tiles, model: CostModel) -> list[Statement]:
    """Each tile stores its partial result, and they are combined in order, whoever computed them."""
    body, cuts, endings = [], dict(tiles.cuts), []
    every = ex.axis("r0", tiles.counter.extent)
    for nest in tiles.bodies[0]:
        if isinstance(nest, Nest) and cuts[nest] in nest.reduced:
            shape = (tiles.counter.extent, *(axis.extent for axis in nest.axes))
            minor = 1 + nest.axes.index(nest.vector) if nest.vector in nest.axes else None
            partials = {
                e: Buffer(shape, e.dtype, minor=minor) for e in nest.exprs if e.op == "reduce"
            }
            totals = {
                e: reduce(e.attr[0], load(b, (every, *nest.axes)), (every,))
                for e, b in partials.items()
            }
            endings.append(
                choose_vector(Nest(nest.axes, substitute(nest, totals), (every,)), model)
            )
            stores = tuple(Store(b, (tiles.counter, *nest.axes), e) for e, b in partials.items())
            axis, nest = cuts.pop(nest), nest.replace(stores=stores)
            cuts[nest] = axis
        body.append(nest)
    return [tiles.replace(bodies=(body,), cuts=cuts), *endings]


def _uses(statements: list[Statement]) -> collections.Counter[Buffer]:
    uses = collections.Counter(
        b for nest in nests(statements) for b in {**nest.reads, **nest.writes}
    )
    uses.update(flag for s in walk(statements) if (flag := getattr(s, "flag", None)))
    return uses


def _privatise(
    tiles: Tiles, everywhere: collections.Counter[Buffer], model: CostModel
) -> list[Statement]:
    (body,), inside = tiles.bodies, _uses([tiles])
    dims: dict[Buffer, frozenset[int]] = {}
    for nest in nests(body):
        for access in nest.accesses:
            own = tiled_dimensions(access, tiles.cuts.get(nest))
            dims[access.buffer] = own & dims.get(access.buffer, own)
    private = [b for b in tiles.writes if b.is_scratch and inside[b] == everywhere[b]]
    for buffer in private:
        if dims[buffer]:
            dim = min(dims[buffer])
            buffer.tile = dim, buffer.shape[dim] // tiles.extent * tiles.size

    # Every tile computes these alike, from a snapshot, and the first one hands them on.
    whole = (b for nest in nests(body) if nest not in tiles.cuts for b in nest.writes)
    own = {b: Buffer(b.shape, b.dtype, minor=b.minor) for b in whole if b not in private}
    if not own:
        return [tiles.replace(private=private)]

    def copies(pairs: list[tuple[Buffer, Buffer]]) -> list[Statement]:
        return [choose_vector(Copy(*pair).as_nest(), model) for pair in pairs]

    snapshots = {buffer: Buffer(buffer.shape, buffer.dtype, minor=buffer.minor) for buffer in own}
    renamed, first = rename(body, own), Buffer((), ex.I32)
    cuts = {
        new: tiles.cuts[old]
        for old, new in zip(nests(body), nests(renamed), strict=True)
        if old in tiles.cuts
    }
    body = [
        *copies([(snapshot, own[buffer]) for buffer, snapshot in snapshots.items()]),
        *renamed,
        Nest((), (Store(first, (), ex.minimum(tiles.counter, 1)),)),
        Branch((copies([(mine, buffer) for buffer, mine in own.items()]), []), flag=first),
    ]
    return [
        *copies(list(snapshots.items())),
        tiles.replace(bodies=(body,), cuts=cuts, private=[*private, *own.values(), first]),
    ]


def privatise(statements: list[Statement], model: CostModel) -> list[Statement]:
    statements = transform(
        statements, lambda s: _split_reductions(s, model) if isinstance(s, Tiles) else [s]
    )
    uses = _uses(statements)
    return transform(
        statements, lambda s: _privatise(s, uses, model) if isinstance(s, Tiles) else [s]
    )
