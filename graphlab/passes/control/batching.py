"""Work that a scan does step by step, done for many steps at once."""

from collections.abc import Sequence
from typing import Any

from graphlab.analysis.arrays import is_narrow_float
from graphlab.analysis.loops import Loop
from graphlab.analysis.products import depth
from graphlab.graph import Node, Value, free_values, ops
from graphlab.passes.control import carries
from graphlab.passes.control.splitting import Split, product_behind
from graphlab.rewriting import NO_MATCH, Decline, Match, Op, alternatives

_FEWEST_STEPS = 8
_FULL_ROWS = 128  # A product with this many rows, or terms, already runs at full speed.
_FEWEST_TERMS = 4
_SMALL_STEP_BYTES = 256 * 1024
_SMALL_ELEMENTS = 4096

Plan = dict[str, Any] | Decline


def _run(split: Split, operands: list[Any]) -> list[Any]:
    return split(operands)


def _several_steps(split: Split) -> str | Decline:
    if split.loop.length < _FEWEST_STEPS:
        return Decline(f"the loop has only {split.loop.length} steps")
    if split.chunk < _FEWEST_STEPS:
        return Decline(f"each step needs {split.step_bytes:,} bytes, too many to batch")
    return "batched"


def _is_long(loop: Loop) -> bool:
    return loop.is_plain and loop.length > 1


def _is_thin_product(loop: Loop, node: Node) -> bool:
    """Whether `node` reads a whole fixed matrix for the sake of a few rows."""
    rows = loop.weight_rows(node)
    return rows is not None and rows < _FULL_ROWS and depth(node) >= _FEWEST_TERMS


def _without_carry(scan: Node, match: Match) -> Plan:
    loop = Loop(scan)
    if not _is_long(loop):
        return NO_MATCH
    induction_variables = [
        c for c, update in loop.updates.items() if carries.stride(loop.body, c, update)
    ]
    sums = {c: terms for c, terms in carries.sums(loop).items() if c not in induction_variables}
    if len(induction_variables) + len(sums) < len(loop.carried):
        return NO_MATCH
    for node in loop.body.nodes:
        if not loop.can_batch(node):
            return Decline(f"`{node.op}` at {node.source} cannot run for many steps at once")
    split = Split(loop, match.graph, induction_variables, after=loop.stacked, sums=sums)
    return {"split": split, "operands": match.root_operands}


@alternatives(
    Op("scan", ..., name="scan"), {"batched": _run}, where=_without_carry, single_device=True
)
def vectorize_loop(split: Split) -> str | Decline:
    """A scan or map that carries only counters and sums is a `vmap`; sums are reordered."""
    if split.step_bytes > _SMALL_STEP_BYTES:
        return Decline(f"each step works on {split.step_bytes:,} bytes, which is batch enough")
    return _several_steps(split)


def _gains_from_batching(loop: Loop, node: Node) -> bool:
    if node.op == "custom_jvp_call":
        return any(_gains_from_batching(loop, inner) for inner in node.bodies[0].walk())
    if node.op == "dot_general":
        return _is_thin_product(loop, node)
    small = all(value.size <= _SMALL_ELEMENTS for value in node.outputs)
    if node.op == "random_bits":
        return small
    # XLA gives an expensive op on a large array several threads, and fuses it with what follows.
    return node.op in ops.TRANSCENDENTAL and small and node.output.size <= _SMALL_ELEMENTS // 4


def _early_nodes(loop: Loop, induction_variables: Sequence[Value]) -> set[Node]:
    """The nodes to run ahead: those that gain, what they need, and what then shrinks for free."""
    body = loop.body
    barred = [v for node in body.nodes if not loop.can_batch(node) for v in node.outputs]
    late = loop.downstream([*barred, *(v for v in loop.carried if v not in induction_variables)])
    known = loop.varying - late
    ready = [node for node in body.nodes if not known.isdisjoint(node.outputs)]
    gaining = [n.outputs[0] for n in ready if _gains_from_batching(loop, n)]
    early = set(body.ancestors(gaining))
    for node in ready:
        makers = [body.producer(value) for value in node.inputs if value in loop.varying]
        sources = [maker for maker in makers if maker is not None and maker in early]
        # Arithmetic on a product's result would be one more trip through memory.
        stored = len(sources) == 1 and sources[0].op == "dot_general"
        follows = sources and all(maker is None or maker in early for maker in makers)
        if follows and not (stored and node.op in ops.ELEMENTWISE):
            read = max(value.size for maker in sources for value in maker.outputs)
            if sum(value.size for value in node.outputs) <= read:
                early.add(node)
    return early


def _crossing(loop: Loop, early: set[Node]) -> list[Value]:
    """What the rest of the body reads of the early nodes' results, short of any broadcast."""
    needed, found = set(loop.body.outputs), []
    for node in reversed(loop.body.nodes):
        results = [value for value in node.outputs if value in needed]
        if node in early and node.op != "broadcast_in_dim" and node.outputs[0] in loop.varying:
            found += results
        elif results:
            needed.update(node.inputs)
    return found[::-1]


def _input_work(scan: Node, match: Match) -> Plan:
    loop = Loop(scan)
    if not _is_long(loop) or not loop.carried:
        return NO_MATCH
    induction_variables = carries.induction_variables(loop)
    before = _crossing(loop, _early_nodes(loop, induction_variables))
    if not before:
        return NO_MATCH
    read = free_values(loop.body.ancestors(before))
    split = Split(
        loop,
        match.graph,
        [variable for variable in induction_variables if variable in read],
        before,
    )
    return {"split": split, "operands": match.root_operands}


@alternatives(
    Op("scan", ..., name="scan"), {"batched": _run}, where=_input_work, single_device=True
)
def lift_input_work(split: Split) -> str | Decline:
    """Products, random draws and transcendentals that need no carry run before a scan, batched."""
    return _several_steps(split)


def _output_work(scan: Node, match: Match) -> Plan:
    loop = Loop(scan)
    if not _is_long(loop) or "dot_general" not in loop.body.ops:
        return NO_MATCH
    body, sums = loop.body, carries.sums(loop)
    state = [update for carry, update in loop.updates.items() if carry not in sums]
    if not state:
        return NO_MATCH
    recurrent = set(body.ancestors(state))
    summed = {product_behind(loop, term) for terms in sums.values() for term in terms}
    products = [
        node
        for node in body.nodes
        if node not in recurrent
        and (depth(node) < _FULL_ROWS if node in summed else _is_thin_product(loop, node))
    ]
    if not products:
        return NO_MATCH
    late = loop.downstream(node.output for node in products)
    after = [value for value in loop.stacked if value in late]
    sums = {carry: terms for carry, terms in sums.items() if not late.isdisjoint(terms)}
    wanted = [*after, *(term for terms in sums.values() for term in terms)]
    if not wanted:
        return NO_MATCH
    saved = _saved(loop, wanted, late)
    for node in body.ancestors(wanted, stop=saved):
        if not loop.can_batch(node):
            return Decline(f"`{node.op}` at {node.source} cannot run for many steps at once")
    split = Split(loop, match.graph, saved=saved, after=after, sums=sums)
    return {"split": split, "operands": match.root_operands, "products": products}


def _saved(loop: Loop, wanted: Sequence[Value], late: set[Value]) -> list[Value]:
    """What the loop must stack for the `late` values among `wanted`, short of any views."""
    needed, found = set(wanted), []
    for node in reversed(loop.body.nodes):
        results = [value for value in node.outputs if value in needed and value in loop.varying]
        if results and (results[0] in late or node.op in ops.VIEWS):
            needed.update(node.inputs)
        else:
            found += results
    return [*(value for value in loop.carried if value in needed), *found[::-1]]


@alternatives(
    Op("scan", ..., name="scan"), {"batched": _run}, where=_output_work, single_device=True
)
def defer_products(split: Split, products: list[Node]) -> str | Decline:
    """Products that no later step reads, such as weight gradients, run after a scan as one."""
    if any(is_narrow_float(node.output.dtype) for node in products):
        return Decline("XLA runs a large product of 16-bit floats no faster than many small ones")
    touched = sum(value.nbytes for node in products for value in (*node.inputs, node.output))
    if sum(value.nbytes for value in split.saved) > touched:
        return Decline("stacking what the products need would cost more than they do")
    return _several_steps(split)
