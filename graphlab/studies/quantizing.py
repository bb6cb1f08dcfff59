"""Choosing each product's precision, from its measured error and time."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from tqdm.auto import tqdm

from graphlab import passes
from graphlab.checking.calls import Call
from graphlab.checking.differences import drift
from graphlab.graph import Graph, Node, Target, compat
from graphlab.graph.display import Displayed
from graphlab.graph.target import targeting
from graphlab.levels import O3, QUANTIZED
from graphlab.measure.executable import PLAIN, Subject, compile_call
from graphlab.measure.tables import Table
from graphlab.measure.timing import FEWEST_TURNS, Estimate, interleave, median, ratio
from graphlab.passes.precision import Layer, layers
from graphlab.pipeline import Pipeline
from graphlab.rewriting.rules import KEEP

FLOAT32 = "float32"
_SHARE_ON_SAMPLES = 0.5
"""How much of the tolerance the samples may use. The rest is for inputs that have not been seen."""
_LAYER_TURN_SECONDS = 0.004
_LEAST_SPEEDUP = 1.03

Mix = dict[str, str]
"""The form of each site that has fewer bits than float32."""


@dataclass(frozen=True)
class Option:
    """A layer in one precision: its time in a call, and the program's error if only it changes.

    The error is not measured, and is None, for a precision that is no faster than float32.
    """

    seconds: float
    error: float | None


@dataclass(frozen=True)
class LayerReport:
    """What was measured of one product, for each precision by name, and which was chosen."""

    name: str
    site: str
    options: Mapping[str, Option]
    chosen: str


@dataclass(frozen=True, repr=False)
class Quantization(Displayed):
    """A calibration's pipeline, its largest error on the samples, and its speed-up over `O3`."""

    pipeline: Pipeline
    tolerance: float
    error: float
    speedup: Estimate
    layers: tuple[LayerReport, ...]
    seconds: float

    def table(self) -> Table:
        """One row a layer, with the time and the error of each precision."""
        narrow = list(dict.fromkeys(n for layer in self.layers for n in list(layer.options)[1:]))

        def cells(option: Option | None) -> list[str]:
            error = "" if option is None or option.error is None else f"{option.error:.1e}"
            return [f"{1e6 * option.seconds:,.0f}" if option else "", error]

        rows = [
            [
                layer.name,
                layer.chosen,
                cells(layer.options[FLOAT32])[0],
                *(cell for name in narrow for cell in cells(layer.options.get(name))),
            ]
            for layer in self.layers
        ]
        columns = (f"{name} {unit}" for name in narrow for unit in ("µs", "error"))
        return Table(["layer", "chosen", f"{FLOAT32} µs", *columns], rows, labels=2)

    @property
    def verdict(self) -> str:
        if self.pipeline is O3:
            return f"No mix within the tolerance of {self.tolerance:g} was faster than O3."
        error = f"an error of {self.error:.1e} on the samples, of {self.tolerance:g} allowed"
        return f"{self.speedup:.2f} times as fast as O3, with {error}."

    def __repr__(self) -> str:
        return f"{self.table()!r}\n{self.verdict}"


def quantize(
    fn: Callable[..., Any], *args: Any, tolerance: float = 1e-2, **options: Any
) -> Pipeline:
    """The fastest mix of float32, bfloat16 and int8 products that `calibrate` finds.

    It is `O3` if no mix within the tolerance is faster. `graphlab.save` writes it.

    >>> graphlab.quantize(jnp.sin, jnp.ones(3), progress=False) is graphlab.O3
    True
    """
    return calibrate(fn, *args, tolerance=tolerance, **options).pipeline


def calibrate(
    fn: Callable[..., Any],
    *args: Any,
    tolerance: float = 1e-2,
    samples: Iterable[Sequence[Any]] = (),
    progress: bool = True,
    **options: Any,
) -> Quantization:
    """Measure each product in each precision, and spend the tolerance where it saves most time.

    The error is the largest difference from `jax.jit` in any output, relative to that output's
    largest value. It is measured on `args` and on `samples`, which are more tuples of arguments of
    the same shapes. `options` are `optimize`'s.
    """
    if not 0 < tolerance < math.inf:
        raise ValueError(f"The tolerance is a relative error above 0, not {tolerance!r}.")
    start, subject = time.perf_counter(), Subject(fn, args, options)
    inputs = [subject.args, *(_flattened(subject, fn, sample, options) for sample in samples)]
    plain = subject.plain()
    expected = [plain(*arrays) for arrays in inputs]

    def error_of(run: Callable[..., Any]) -> float:
        return max(drift(want, run(*xs)) for want, xs in zip(expected, inputs, strict=True))

    exact = subject.optimized(O3.name, O3)[1]
    if (error := error_of(exact)) > tolerance:
        raise ValueError(
            f"No pipeline can promise a tolerance of {tolerance:g}: rounding in float32 already "
            f"puts O3 {error:.1e} from {PLAIN} on the samples."
        )
    target = dataclasses.replace(subject.flat.target, final=True)
    graph = _before_narrowing(subject, target)
    with targeting(target):
        found = [layer for layer in layers(graph).values() if layer.forms]
    bar = functools.partial(tqdm, unit="layer", leave=False, disable=not progress or None)
    measured: dict[Hashable, dict[str, float]] = {}
    seconds = {x.site: _seconds(x, subject.device, measured) for x in bar(found, "timing")}
    faster = {
        site: [form for form in times if times[form] * _LEAST_SPEEDUP < times[KEEP]]
        for site, times in seconds.items()
    }
    errors: dict[str, dict[str, float]] = {site: {KEEP: 0.0} for site in seconds}
    pipeline, speedup, mix = O3, Estimate(1.0, 1.0, 1.0), {}
    if any(faster.values()):
        with_mix = _switchable(subject, graph, found, faster)
        for site in bar(faster, "measuring errors"):
            errors[site] |= {form: error_of(with_mix({site: form})) for form in faster[site]}
        allowed = _SHARE_ON_SAMPLES * tolerance
        best = _last_within(_mixes(seconds, errors), lambda mix: error_of(with_mix(mix)) <= allowed)
        candidate = QUANTIZED.choosing(best)
        ours = subject.optimized(candidate.name, candidate)[1]
        race = ratio(*interleave([exact.seconds, ours.seconds]))
        if best and race.value > _LEAST_SPEEDUP and (own := error_of(ours)) <= tolerance:
            pipeline, speedup, mix, error = candidate, race, best, own
    reports = tuple(_report(x, seconds[x.site], errors[x.site], mix) for x in found)
    return Quantization(pipeline, tolerance, error, speedup, reports, time.perf_counter() - start)


def _before_narrowing(subject: Subject, target: Target) -> Graph:
    """The graph as `lower_precision` will see it, with layouts chosen and weights folded."""
    run = QUANTIZED.run(compat.lojax(subject.flat.jaxpr), device=target)
    return passes.unfuse(next(s.graph for s in run.steps if s.name == passes.lower_precision.name))


def _flattened(
    subject: Subject, fn: Callable[..., Any], sample: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Any, ...]:
    if not isinstance(sample, tuple | list):
        raise TypeError("Each sample is a tuple of all the arguments, as in samples=[(x,), (y,)].")
    arrays = Call(fn, sample, options).args
    given, wanted = ([jax.typeof(x).str_short() for x in xs] for xs in (arrays, subject.args))
    if given != wanted:
        raise TypeError(f"A sample has the types {given}, and the arguments have {wanted}.")
    return arrays


def _seconds(
    layer: Layer, device: Any, measured: dict[Hashable, dict[str, float]]
) -> dict[str, float]:
    """The layer's time in each form, alone and on random numbers. Equal ones are timed once."""
    node = layer.node
    key = node.op, str(node.params), tuple(v.shape for v in node.inputs), layer.constant
    if key not in measured:
        rng = np.random.default_rng(0)
        arrays = [rng.standard_normal(value.shape, np.float32) for value in node.inputs]
        operands = list(zip(arrays, layer.constant, strict=True))
        weights = [x if fixed else None for x, fixed in operands]
        others = [x for x, fixed in operands if not fixed]
        forms = KEEP, *layer.forms
        codes = (layer.given(form, weights) for form in forms)
        clocks = [compile_call(code, others, device=device).seconds for code in codes]
        turns = interleave(clocks, turns=FEWEST_TURNS, turn_seconds=_LAYER_TURN_SECONDS)
        base = median(turns[0]).value
        measured[key] = {
            form: base / ratio(turns[0], own).value for form, own in zip(forms, turns, strict=True)
        }
    return {form: layer.trips * seconds for form, seconds in measured[key].items()}


def _switchable(
    subject: Subject, graph: Graph, found: Sequence[Layer], offers: Mapping[str, Sequence[str]]
) -> Callable[[Mix], Callable[..., Any]]:
    """The program for any mix, from one compilation in which each layer is a switch."""
    numbers = {layer.node: number for number, layer in enumerate(found) if offers[layer.site]}

    def switched(picks: Any, *args: Any) -> Any:
        def as_switch(node: Node, *operands: Any) -> Any:
            if node not in numbers:
                return None
            layer = found[numbers[node]]
            forms = [layer.code(form) for form in (KEEP, *offers[layer.site])]
            return lax.switch(picks[numbers[node]], forms, *operands)

        return graph.map(as_switch)(*args)

    def picks(mix: Mix) -> Any:
        places = ([KEEP, *offers[x.site]].index(mix.get(x.site, KEEP)) for x in found)
        return np.fromiter(places, np.int32)

    compiled = compile_call(switched, (picks({}), *subject.args), device=subject.device)
    return lambda mix: functools.partial(compiled, picks(mix))


def _mixes(
    seconds: Mapping[str, Mapping[str, float]], errors: Mapping[str, Mapping[str, float]]
) -> list[Mix]:
    """Ever faster mixes. Each makes the change that saves most time for the error that it adds.

    The layers' errors are taken to be independent, so that their squares add up.
    """
    mixes: list[Mix] = [{}]

    def price(site: str, form: str) -> float:
        now = mixes[-1].get(site, KEEP)
        saved = seconds[site][now] - seconds[site][form]
        return (errors[site][form] ** 2 - errors[site][now] ** 2) / saved if saved > 0 else math.inf

    changes = [(site, form) for site in errors for form in errors[site]]
    while price(*(best := min(changes, key=lambda change: price(*change)))) < math.inf:
        mixes.append({**mixes[-1], best[0]: best[1]})
    return mixes


def _last_within(mixes: Sequence[Mix], is_accurate: Callable[[Mix], bool]) -> Mix:
    """The mix before the first that is too far off. A later one might pass, but only by luck."""
    return [mixes[0], *itertools.takewhile(is_accurate, mixes[1:])][-1]


def _report(
    layer: Layer, seconds: Mapping[str, float], errors: Mapping[str, float], mix: Mix
) -> LayerReport:
    node, names = layer.node, {KEEP: FLOAT32}
    types = " x ".join(value.aval.str_short(short_dtypes=True) for value in node.inputs)
    name = f"{node.scope or node.source}: {types}"
    options = {names.get(form, form): Option(seconds[form], errors.get(form)) for form in seconds}
    return LayerReport(name, layer.site, options, mix.get(layer.site, FLOAT32))
