"""Running a graph so that all that it does can be compared: results, Refs, callbacks and errors."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxprs_in_params

from graphlab.checking.differences import Array, on_host
from graphlab.graph import Captured, Graph, Node, compat, trace
from graphlab.graph.builder import Builder
from graphlab.graph.nesting import everywhere, inline_everywhere
from graphlab.graph.target import is_sharded, spans_devices

Compiled = Callable[..., Sequence[Any]]

_CALLS = frozenset({"jit", "custom_jvp_call", "custom_vjp_call", "custom_vmap_call"})
_DEBUGGING = frozenset({"debug_callback", "debug_print"})
_HOST_CALLS = _DEBUGGING | {"io_callback", "pure_callback"}
CALLBACKS = _DEBUGGING | {"io_callback"}
"""The effects that are recorded as they happen."""

NO_LIMIT = 2**31 - 1


@dataclasses.dataclass
class Outcome:
    """What one run did.

    `values` are the results, then what each Ref holds, then the operands of each of the `calls`.
    `trips` is the most that any `while` loop went round, and `error` is what the program raised.
    """

    values: list[Array] = dataclasses.field(default_factory=list)
    calls: list[tuple[Node, Sequence[Array]]] = dataclasses.field(default_factory=list)
    trips: int = 0
    error: Exception | None = None


@jax.jit
def _renew_token() -> None:
    """JAX keeps the last program's error, and would raise it again at `effects_barrier`."""
    jax.debug.callback(lambda: None)


def is_ref(value: Any) -> bool:
    return isinstance(value.aval, jax.ref.AbstractRef)


def captured_refs(*graphs: Graph) -> list[Any]:
    """The Refs that any of the graphs closes over."""
    operands = (value for graph in graphs for node in graph.walk() for value in node.inputs)
    return list(
        {id(v.data): v.data for v in operands if isinstance(v, Captured) and is_ref(v)}.values()
    )


def has_op(graph: Graph, *ops: str) -> bool:
    return any(node.op in ops for node in graph.walk())


def _is_call(node: Node) -> bool:
    return node.fused or node.op in _CALLS


def has_hidden_loop(graph: Graph) -> bool:
    """Whether a `while` stands where it cannot be limited, as in a Pallas kernel."""

    def loops(params: Mapping[str, Any]) -> bool:
        eqns = (eqn for jaxpr in jaxprs_in_params(params) for eqn in jaxpr.eqns)
        return any(eqn.primitive.name == "while" or loops(eqn.params) for eqn in eqns)

    return any(loops(node.params) for node in graph.walk())


@dataclasses.dataclass
class Observed:
    """A graph that runs on copies of its Refs, with its debugging callbacks recorded, not called.

    Attributes:
        options: XLA's compile options.
        compiled: The graph's executable, if there is one already.
        donated: The arguments that `compiled` uses up.
        edit: Changes the graph while it is traced, given the `settings` of the call.
    """

    graph: Graph
    options: Mapping[str, Any] | None = None
    compiled: Compiled | None = None
    donated: Sequence[int] = ()
    edit: Callable[..., Graph] | None = None

    def __post_init__(self) -> None:
        self.loops = has_op(self.graph, "while")
        self._calls_back = has_op(self.graph, *_HOST_CALLS)
        self._outcome = Outcome()
        self._in_order, self._most_trips = True, NO_LIMIT
        options = dict(self.options) if self.options else None
        self._jitted = {
            limited: compat.jit(functools.partial(self._traced, limited), compiler_options=options)
            for limited in (False, True)
        }

    def __call__(
        self,
        args: Sequence[Any],
        refs: Sequence[Any],
        most_trips: int = NO_LIMIT,
        settings: Sequence[Any] = (),
    ) -> Outcome:
        """Run it, unless a loop reaches `most_trips`. `refs` are closed over, and are put back."""
        self._most_trips = most_trips
        if self.loops:
            probe = self._run(functools.partial(self._jitted[True], settings), args, refs)
            if probe.error or probe.trips >= most_trips or self.edit:
                return probe
        run: Compiled = functools.partial(self._jitted[False], settings)
        if self.compiled and not self._calls_back:
            run = self.compiled
        outcome = self._run(run, args, refs)
        return dataclasses.replace(outcome, trips=probe.trips) if self.loops else outcome

    def _run(self, run: Compiled, args: Sequence[Any], refs: Sequence[Any]) -> Outcome:
        self._outcome = outcome = Outcome()
        if self._calls_back:  # JAX keeps no order among several devices.
            spread = any(spans_devices(getattr(arg, "sharding", None)) for arg in args)
            self._in_order = not spread and not is_sharded(self.graph)
        args = [jnp.copy(arg) if i in self.donated else arg for i, arg in enumerate(args)]
        pairs = zip(args, self.graph.inputs, strict=True)
        args = [jax.new_ref(jnp.copy(arg)) if is_ref(value) else arg for arg, value in pairs]
        saved = [jnp.copy(ref[...]) for ref in refs]
        try:
            results = jax.block_until_ready(run(*args))
            if self._calls_back or self.loops:
                jax.effects_barrier()
            held = [ref[...] for ref in (*args, *refs) if isinstance(ref, jax.Ref)]
            outcome.values = [*map(on_host, results), *(np.array(on_host(x)) for x in held)]
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            # A callback that a primitive makes for itself cannot be guarded.
            if isinstance(error, ValueError) and "calling callback" not in str(error):
                raise
            outcome.error = error
            _renew_token()
        finally:
            for ref, contents in zip(refs, saved, strict=True):
                ref[...] = contents
        if not self._in_order:
            outcome.calls.sort(key=lambda call: [call[0].op, *(f"{x.sum():.3g}" for x in call[1])])
        outcome.values += [operand for _, operands in outcome.calls for operand in operands]
        return outcome

    def _traced(self, limited: bool, settings: Any, *args: Any) -> list[Any]:
        graph = self.graph
        # A kernel's body is its meaning, and only plain code can be edited at any depth.
        while (limited or self.edit) and any(map(_is_call, graph.walk())):
            graph = inline_everywhere(graph, also=_is_call)
        if self.edit:
            graph = self.edit(graph, *settings)
        if self._calls_back:
            graph = everywhere(self._watched, graph)
        return (graph.map(self._limited) if limited else graph)(*args)

    def _watched(self, graph: Graph) -> Graph:
        builder = Builder(graph)
        for node in graph.nodes:
            if node.op in _HOST_CALLS:
                avals = [value.aval for value in node.inputs]
                code = trace(functools.partial(self._call_back, node), avals, node)
                builder.replace(node.outputs, builder.splice(code, node.inputs, node), node)
            else:
                builder.keep(node)
        return builder.finish()

    def _call_back(self, node: Node, *operands: Any) -> Any:
        def record(*values: Any) -> None:
            self._outcome.calls.append((node, [np.array(on_host(value)) for value in values]))

        def guarded(*values: Any) -> Any:  # An error would spoil the tokens of later programs.
            try:
                return node.params["callback"](*values)
            except Exception as error:
                self._outcome.error = self._outcome.error or error
                return [np.zeros(value.shape, value.dtype) for value in node.outputs]

        if node.op in CALLBACKS:
            jax.debug.callback(record, *operands, ordered=self._in_order)
        return () if node.op in _DEBUGGING else node(*operands, callback=guarded)

    def _trips_left(self) -> Any:
        """Once one loop has given up, the loops inside and after it need not start."""
        return np.int32(self._most_trips if self._outcome.trips < self._most_trips else 0)

    def _limited(self, node: Node, *operands: Any) -> Any:
        """A `while` that gives up after the call's limit, and reports how far it went."""
        if node.op != "while":
            return None
        (condition, body), first = node.bodies, node.params["cond_nconsts"]
        second = first + node.params["body_nconsts"]
        most_trips = jax.pure_callback(self._trips_left, jax.ShapeDtypeStruct((), np.int32))

        def going(carry: Sequence[Any]) -> Any:
            return condition(*operands[:first], *carry)[0]

        def step(state: tuple[Any, list[Any]]) -> tuple[Any, list[Any]]:
            trips, old = state
            new = body(*operands[first:second], *old)
            if lanes := condition.outputs[0].ndim:  # Under `vmap`, each lane stops by itself.
                masks = (lax.broadcast_in_dim(going(old), x.shape, range(lanes)) for x in old)
                new = list(map(lax.select, masks, new, old))
            return trips + 1, new

        def report(trips: Any) -> None:
            self._outcome.trips = max(self._outcome.trips, int(trips))

        trips, carry = lax.while_loop(
            lambda state: (state[0] < most_trips) & jnp.any(going(state[1])),
            step,
            (np.int32(0), list(operands[second:])),
        )
        jax.debug.callback(report, trips)
        return carry
