"""Checking that two programs give the same results."""

import dataclasses
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphlab.calling.flattening import flatten_call
from graphlab.checking import samples
from graphlab.checking.differences import Difference, compare_outputs, default_rtol, largest
from graphlab.graph import Graph, compat
from graphlab.graph.checking import check_interface
from graphlab.graph.importing import as_graph
from graphlab.pipeline import Pipeline, pipeline
from graphlab.rewriting import Rewrite
from graphlab.rewriting.operands import is_float
from graphlab.run import Run, Step

_NOISE_FACTOR = 8
_LARGER_NUDGES = (4, 16, 64)
_LARGEST_JUMP = 1e-2
_JUMPS = frozenset({"select_and_scatter_add", "gt", "ge", "lt", "le", "eq", "argmax", "argmin"})


class VerificationError(AssertionError):
    """Two programs differ. `inputs` show it; `step` is the first pass at fault, if one is known."""

    def __init__(self, message: str, inputs: Sequence[Any] = (), step: Step | None = None) -> None:
        super().__init__(message)
        self.inputs, self.step = tuple(inputs), step


@dataclasses.dataclass(frozen=True, repr=False)
class Verification:
    """The error of each output on ordinary inputs, and the sets of inputs that were tried."""

    errors: tuple[Difference, ...]
    trials: tuple[str, ...]

    @property
    def max_error(self) -> float:
        """The largest difference, relative to its output's largest magnitude."""
        return max((error.relative for error in self.errors), default=0.0)

    def __repr__(self) -> str:
        worst = sorted(self.errors, key=lambda error: -error.relative)[:10]
        lines = [
            f"  {e.output}: {e.absolute:.1e} absolute, {e.relative:.1e} relative" for e in worst
        ]
        return "\n".join(
            [f"Verified on {len(self.trials)} sets of inputs. Largest errors:", *lines]
        )


def verify(
    before: Any,
    after: Any,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    gradients: bool = False,
    special: bool = True,
    seed: int = 0,
    kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> Verification:
    """Run both programs the same way, and raise `VerificationError` if a result differs.

    Each is a function, a jaxpr or a `Graph`. If `after` is a `Pipeline` or a `Run`, the error also
    names the first pass that changed a result. Without `args`, a jaxpr gets random inputs. Finite
    inputs come first, then zeros, NaN and infinities, unless `special` is off or a `while` loop
    might then never end. `gradients` also compares reverse-mode derivatives. `rtol` defaults to
    1e-4 in float32, 1e-10 in float64 and 2e-2 in 16 bits. `options` are those of `optimize`.

    >>> jaxpr = jax.make_jaxpr(lambda x: x * 0.0)(jnp.ones(3))
    >>> graphlab.verify(jaxpr, graphlab.O3).max_error
    0.0
    >>> graphlab.verify(jaxpr, jnp.zeros_like)
    Traceback (most recent call last):
    graphlab.checking.verify.VerificationError: output 0 differs on inputs with nan in argument 0...
    """
    rng = np.random.default_rng(seed)
    device = options.get("device")
    if isinstance(before, Graph) or compat.is_jaxpr(before):
        original, flat, names = as_graph(before, "verify"), jax.tree.leaves(args), None
        args = args or tuple(samples.generate(value, rng) for value in original.inputs)
        made_up, flat = not flat, jax.tree.leaves(args)
        _check_arguments(original, flat)
    else:
        call = flatten_call(before, args, kwargs, **options)
        original, flat, names = Graph.from_jaxpr(call.jaxpr), list(call.args), call.output_names
        made_up, device = False, call.target
    after = pipeline([after]) if isinstance(after, Rewrite) else after
    if isinstance(after, Pipeline):
        after = after.run(original, device=device)
    if isinstance(after, Run | Graph) or compat.is_jaxpr(after):
        candidate = after.graph if isinstance(after, Run) else as_graph(after, "verify")
    else:
        call = flatten_call(after, args, kwargs, **options)
        candidate = Graph.from_jaxpr(call.jaxpr)
        if names not in (None, call.output_names):
            raise VerificationError(f"The results were {names} and are now {call.output_names}.")

    judge = _Judge(original, names, gradients, rtol, atol, seed)
    try:
        check_interface(original, candidate)
    except ValueError as error:
        raise VerificationError(f"The interface differs: {error}.") from None
    try:
        return judge.hold(judge.compile(candidate), flat, made_up=made_up, special=special)
    except VerificationError as error:
        if isinstance(after, Run):
            raise judge.blame(after, error) from None
        raise


def verify_compiled(
    graph: Graph,
    reference: Callable[..., Sequence[Any]],
    candidate: Callable[..., Sequence[Any]],
    args: Sequence[Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    """`verify` for two compiled forms of `graph`, which take and give flat arrays."""
    judge = _Judge(graph, None, False, rtol, atol, seed=0)
    judge.reference = reference
    return judge.hold(candidate, args)


def _check_arguments(graph: Graph, args: Sequence[Any]) -> None:
    given = [(jnp.shape(arg), jax.typeof(arg).dtype) for arg in args]
    if given != [(value.shape, value.dtype) for value in graph.inputs]:
        types = ", ".join(jax.typeof(arg).str_short(short_dtypes=True) for arg in args)
        raise TypeError(f"The program takes {list(graph.inputs)}, but the arguments are [{types}].")


def _has_jumps(graph: Graph) -> bool:
    return any(n.op in _JUMPS and is_float(n.inputs[0].dtype) for n in graph.walk())


def _unless_dropped(actual: Any, expected: Any, strict: Any) -> Any:
    """`actual`, but `expected` where XLA has lost a NaN of the original: any number is as good."""
    if not samples.is_inexact(expected):
        return actual
    return np.where(np.isnan(strict) & ~np.isnan(expected), expected, actual)


class _Judge:
    """Holds candidates to the original's results, and finds the pass behind a difference."""

    def __init__(
        self,
        original: Graph,
        names: Sequence[str] | None,
        gradients: bool,
        rtol: float | None,
        atol: float | None,
        seed: int,
    ) -> None:
        self.original, self.rtol, self.atol, self.seed = original, rtol, atol, seed
        inputs = enumerate(original.inputs) if gradients else ()
        self.moving = [i for i, value in inputs if jnp.issubdtype(value.dtype, jnp.inexact)]
        self.names = [
            *(names or (f"output {i}" for i in range(len(original.outputs)))),
            *(f"the gradient for argument {i}" for i in self.moving),
        ]
        self.reference = self.compile(original)
        self.strict = self.compile(original, compat.KEEPING_NANS)

    def compile(self, graph: Graph, options: Any = None) -> Callable[..., Sequence[Any]]:
        def results(*args: Any) -> list[Any]:
            if not self.moving:
                return graph(*args)

            def partly(*moved: Any) -> tuple[list[Any], list[Any]]:
                given = dict(zip(self.moving, moved, strict=True))
                outputs = graph(*(given.get(i, arg) for i, arg in enumerate(args)))
                return [jnp.asarray(y) for y in outputs if samples.is_inexact(y)], outputs

            floats, pull, outputs = jax.vjp(partly, *(args[i] for i in self.moving), has_aux=True)
            rng = np.random.default_rng(self.seed)
            weights = [jnp.asarray(rng.uniform(0.5, 1.5, y.shape), y.dtype) for y in floats]
            return [*outputs, *pull(weights)]

        return jax.jit(results, compiler_options=options)

    def hold(
        self,
        candidate: Callable[..., Sequence[Any]],
        given: Sequence[Any],
        *,
        made_up: bool = False,
        special: bool = True,
    ) -> Verification:
        ordinary = list(samples.ordinary(given, made_up=made_up))
        special = special and not any(node.op == "while" for node in self.original.walk())
        rng = np.random.default_rng(self.seed)
        spoiled = samples.special(ordinary[0][1], rng) if special else ()
        found, tried = [], []
        for label, args in itertools.chain(ordinary, spoiled):
            differences = self.differences(args, candidate(*args))
            for difference in (d for d in differences if d.fault):
                message = f"{difference.output} differs on {label}: {difference.fault}."
                raise VerificationError(message, args)
            tried.append(label)
            found += [differences] * (len(tried) <= len(ordinary))
        per_output = list(zip(*found, strict=True))
        for name, value, each in zip(self.names, self.original.outputs, per_output, strict=False):
            if value.size and not any(difference.compared for difference in each):
                warnings.warn(f"{name} is never finite, so little was verified.", stacklevel=3)
        errors = tuple(max(each, key=lambda d: d.relative) for each in per_output)
        return Verification(errors, tuple(tried))

    def differences(self, args: Sequence[Any], actual: Sequence[Any]) -> list[Difference]:
        expected = self.reference(*args)
        found = compare_outputs(expected, actual, self.names, rtol=self.rtol, atol=self.atol)
        if any(d.fault for d in found) and not samples.are_finite(args):
            actual = list(map(_unless_dropped, actual, expected, self.strict(*args)))
            found = compare_outputs(expected, actual, self.names, rtol=self.rtol, atol=self.atol)
        if (self.rtol, self.atol) != (None, None) or not any(d.fault for d in found):
            return found
        noise = self.noise(args, expected)
        return compare_outputs(expected, actual, self.names, noise=noise)

    def noise(self, args: Sequence[Any], expected: Sequence[Any]) -> list[float]:
        """How far rounding alone can move each output, seen by nudging the inputs."""
        rng = np.random.default_rng(self.seed)

        def moved(steps: int) -> list[Difference]:
            return compare_outputs(expected, self.reference(*samples.nudged(args, rng, steps)))

        # An output that is zero on paper is all noise, at the scale of the largest number around.
        sizes = [largest(y) if samples.is_inexact(y) else 0.0 for y in expected]
        noise = [
            min(_NOISE_FACTOR * d.absolute, default_rtol(y.dtype) * max(sizes)) if size else 0.0
            for d, y, size in zip(moved(1), expected, sizes, strict=True)
        ]
        # Rounding can tip a comparison, such as which element of a pool gets the gradient. Only a
        # move far beyond the nudge itself is such a jump.
        for steps in _LARGER_NUDGES if self.moving or _has_jumps(self.original) else ():
            for i, (d, y) in enumerate(zip(moved(steps), expected, strict=True)):
                if sizes[i] and d.relative > _NOISE_FACTOR * steps * jnp.finfo(y.dtype).eps:
                    noise[i] = max(noise[i], min(2 * d.absolute, _LARGEST_JUMP * sizes[i]))
        return noise

    def blame(self, run: Run, error: VerificationError) -> VerificationError:
        """The same error, naming the first step whose graph gives it."""
        for step in (step for step in run.steps if step.modified and error.inputs):
            results = self.compile(step.graph)(*error.inputs)
            if any(difference.fault for difference in self.differences(error.inputs, results)):
                rules = "; ".join(dict.fromkeys(map(repr, step.rewrites[:8])))
                culprit = f"`{step.name}` in iteration {step.iteration}"
                culprit += f" ({rules})" if rules else ""
                message = f"{error} The first pass to change it is {culprit}."
                return VerificationError(message, error.inputs, step)
        return error
