"""What a jaxpr means: an interpreter, which leaves each operation to an arithmetic."""

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from graphlab.graph import compat
from tests.generated.operations import is_key, wide, widened

_CALLS = {
    *("jit", "closed_call", "call", "eval_jaxpr", "remat2", "custom_jvp_call", "custom_vjp_call"),
}


def evaluate(jaxpr, args, arithmetic):
    """The results of `jaxpr`, where `arithmetic(eqn, operands)` gives those of a plain equation."""
    closed = compat.close(jaxpr)
    jaxpr = closed.jaxpr
    given = zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *args), strict=True)
    values = {var: widened(x, var.aval.dtype) for var, x in given}

    def read(var):
        if isinstance(var, Literal):
            return widened(np.asarray(var.val).astype(var.aval.dtype), var.aval.dtype)
        return values[var]

    def run(body, *operands):
        return evaluate(body, operands, arithmetic)

    for eqn in _live(jaxpr):
        name, xs = eqn.primitive.name, list(map(read, eqn.invars))
        if name in _CALLS:
            ys = run(eqn.params.get("call_jaxpr") or eqn.params["jaxpr"], *xs)
        else:
            ys = _CONTROL[name](run, eqn, *xs) if name in _CONTROL else arithmetic(eqn, xs)
        values.update(zip(eqn.outvars, ys, strict=True))
    return list(map(read, jaxpr.outvars))


def _live(jaxpr):
    """The equations that matter. Like `jit`, this drops a dead one that could not even run."""
    needed, kept = set(map(id, jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if eqn.effects or not needed.isdisjoint(map(id, eqn.outvars)):
            needed.update(map(id, eqn.invars))
            kept.append(eqn)
    return kept[::-1]


def _cond(run, eqn, index, *operands):
    branches = eqn.params["branches"]
    return run(branches[np.clip(index, 0, len(branches) - 1)], *operands)


def _while(run, eqn, *xs):
    first = eqn.params["cond_nconsts"]
    last = first + eqn.params["body_nconsts"]
    carry = xs[last:]
    # Under `vmap` the condition has a value for each lane.
    while (going := run(eqn.params["cond_jaxpr"], *xs[:first], *carry)[0]).any():
        stepped = run(eqn.params["body_jaxpr"], *xs[first:last], *carry)
        carry = [
            np.where(going.T, new.T, old.T).T if going.ndim else new
            for new, old in zip(stepped, carry, strict=True)
        ]
    return carry


def _scan(run, eqn, *xs):
    params = compat.read_scan_params(dict(eqn.params))
    first, carried, order = params["num_consts"], params["num_carry"], 1 - 2 * params["reverse"]
    consts, carry, xs = xs[:first], xs[first : first + carried], xs[first + carried :]
    rows = []
    for i in range(params["length"])[::order]:
        results = run(params["jaxpr"], *consts, *carry, *(x[i] for x in xs))
        carry = results[:carried]
        rows.append(results[carried:])
    if not rows:
        return [
            *carry,
            *(np.zeros(v.aval.shape, wide(v.aval.dtype)) for v in eqn.outvars[carried:]),
        ]
    stacks = zip(*rows[::order], strict=True)
    return [*carry, *((jnp if is_key(ys[0]) else np).stack(ys) for ys in stacks)]


def _linear_solve(run, eqn, *xs):
    matvec, vecmat, solve, _ = lengths = eqn.params["const_lengths"]
    consts = xs[matvec + vecmat :][:solve]
    return run(eqn.params["jaxprs"].solve, *consts, *xs[sum(lengths) :])


def _part(eqn, indices):
    """Where a Ref is read or written. The steps index them with slices and whole numbers."""
    indexers = eqn.params["tree"].unflatten(indices)
    indices = indexers[0].indices if indexers else ()
    return *(slice(i.start, i.start + i.size) if hasattr(i, "start") else i for i in indices), ...


def _swap(run, eqn, ref, new, *indices):
    old = ref[_part(eqn, indices)].copy()
    ref[_part(eqn, indices)] = new
    return [old]


def _add_to(run, eqn, ref, term, *indices):
    ref[_part(eqn, indices)] += term
    return []


_CONTROL = {
    "cond": _cond,
    "while": _while,
    "scan": _scan,
    "custom_linear_solve": _linear_solve,
    "new_ref": lambda run, eqn, x: [x.copy()],
    "get": lambda run, eqn, ref, *indices: [ref[_part(eqn, indices)].copy()],
    "swap": _swap,
    "addupdate": _add_to,
    "freeze": lambda run, eqn, ref: [ref],
    "debug_callback": lambda run, eqn, *xs: [],
}
