"""Running experiments: programs x pipelines, saved as they go."""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal

import jax
from tqdm.auto import tqdm

from graphlab import zoo
from graphlab.graph import Pass
from graphlab.levels import O0, O3
from graphlab.measure.comparing import Pipelines, by_name
from graphlab.measure.executable import Executable
from graphlab.measure.fingerprints import fingerprint
from graphlab.measure.timing import TURN_SECONDS, TURNS, Timing, interleave
from graphlab.measure.undoing import checked_version
from graphlab.pipeline import Pipeline
from graphlab.studies.files import load_experiment
from graphlab.studies.machine import environment
from graphlab.studies.metrics import (
    BUILT_IN,
    Metric,
    Metrics,
    Version,
    evaluate,
    metric_hash,
    named_metrics,
)
from graphlab.studies.recipes import assemble, describe
from graphlab.studies.results import COLUMNS, Experiment, Failure, Plan, Result
from graphlab.studies.resuming import Ledger, Prepared
from graphlab.studies.scripts import Parts, offer, parts_in
from graphlab.studies.storage import File
from graphlab.zoo import Program

Programs = str | Program | Iterable[str | Program]
"""Programs of your own, and names of the zoo's programs or families."""

_BY_SCRIPT = "name the study's script with code= (on the command line, --code)."


def experiment(
    programs: Programs = zoo.FAMILIES,
    pipelines: Pipelines = O3,
    *,
    metrics: Metrics = (),
    size: Literal["small", "large"] = "small",
    seed: int = 0,
    path: File | None = None,
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
    progress: bool = True,
    **options: Any,
) -> Experiment:
    """Time each program through each pipeline, in turns with plain `jax.jit`.

    `metrics` are further columns: "flops", "memory", or functions from a `Version` to a number.
    With a `path`, every result is saved at once, and the same call again measures only what the
    file lacks; several processes may share it. A program or a pipeline that fails is recorded,
    and the rest goes on. `options` are `optimize`'s; a `Program` can also bring its own.

    >>> mine = graphlab.zoo.Program("mine", lambda x: x * 1, (jnp.ones(3),))
    >>> record = graphlab.experiment(mine, graphlab.O1, turn_seconds=0, progress=False)
    >>> record.result("mine", "O1").hits
    {'identity': 1}
    """
    sources, chosen = _named_programs(programs), by_name(pipelines)
    recipes = {name: describe(item) for name, item in chosen.items()}
    columns = named_metrics(metrics, COLUMNS)
    hashes = {name: metric_hash(metric) for name, metric in columns.items()}
    plan = Plan(tuple(sources), recipes, size, seed, turns, turn_seconds, hashes)
    own = {name: source for name, source in sources.items() if isinstance(source, Program)}
    offer(plan, Parts(own, chosen, columns, options))

    @functools.lru_cache(1)
    def prepared(name: str) -> Prepared:
        source = sources[name]
        program = zoo.load(name, size, seed=seed) if isinstance(source, str) else source
        return Prepared(program, options)

    ledger = Ledger(Experiment(plan, environment()), path, chosen, prepared)
    total, done = len(sources) * len(chosen), len(ledger.record.results)
    with tqdm(total=total, initial=done, disable=not progress, leave=False) as bar:
        for name in sources:
            missing = {k: item for k, item in chosen.items() if not ledger.record.result(name, k)}
            bar.set_description(name)
            for outcome in _outcomes(name, prepared, missing, plan, columns) if missing else ():
                ledger.add(outcome)
                bar.update()
    return ledger.record


def rerun(
    record: Experiment | File,
    *,
    programs: Iterable[Program] = (),
    passes: Iterable[Pass] = (),
    metrics: Metrics = (),
    code: File | None = None,
    allow_xla_options: Collection[str] = (),
    **options: Any,
) -> Experiment:
    """Carry out the plan of a record or a definition afresh; `changes` compares two records.

    No file holds code, so give your own `programs`, `passes` and `metrics` again, or as `code`
    the script that has them. `allow_xla_options` is as for `load`.
    `options` are those of `experiment`, such as `path`.

    >>> first = graphlab.experiment("gru", graphlab.O0, turn_seconds=0, progress=False)
    >>> rerun(first, progress=False).results[0].graph == first.results[0].graph
    True
    """
    plan = (record if isinstance(record, Experiment) else load_experiment(record)).plan
    parts = Parts({}, {}, {}, {}) if code is None else parts_in(code, plan)
    own = {**parts.programs, **{program.name: program for program in programs}}
    if absent := [name for name in plan.programs if name not in {*own, *zoo.names()}]:
        raise ValueError(f"The zoo has no {absent[0]!r}. Give it in programs=, or {_BY_SCRIPT}")
    given = {**parts.metrics, **named_metrics(metrics, ())}
    columns = {name: _metric(name, known, given) for name, known in plan.metrics.items()}
    passes, pipelines = [*passes, *parts.passes.values()], {}
    for name, recipe in plan.pipelines.items():
        # Lambdas on one line have one hash, so the script's own pipeline is the surer source.
        if isinstance(written := parts.passes.get(name), Pipeline) and describe(written) == recipe:
            pipelines[name] = written
            continue
        try:
            pipelines[name] = assemble(recipe, passes, allow_xla_options)
        except ValueError as error:
            raise ValueError(f"The pipeline {name!r} cannot be replayed. {error}") from error
    settings = {key: getattr(plan, key) for key in ("size", "seed", "turns", "turn_seconds")}
    return experiment(
        [own.get(name, name) for name in plan.programs],
        pipelines,
        metrics=columns,
        **{**settings, **parts.options, **options},
    )


def _metric(name: str, known: str, given: Mapping[str, str | Metric]) -> str | Metric:
    """The metric whose hash is `known`: the one given under that name, or else the only one."""
    if known in BUILT_IN:
        return known
    alike = {key: metric for key, metric in given.items() if metric_hash(metric) == known}
    if name in alike or len(set(map(id, alike.values()))) == 1:
        return alike.get(name) or next(iter(alike.values()))
    raise ValueError(
        f"The metric {name!r} is missing or has changed. Give it in metrics=, or {_BY_SCRIPT}"
    )


def _named_programs(programs: Programs) -> dict[str, str | Program]:
    named: dict[str, str | Program] = {}
    several = isinstance(programs, Iterable) and not isinstance(programs, str)
    for item in programs if several else [programs]:  # type: ignore[union-attr]
        if not isinstance(item, str | Program):
            raise TypeError(
                f"A program is a name from the zoo or a graphlab.zoo.Program(name, fn, args), "
                f"not a {type(item).__name__}."
            )
        found = {n: n for n in zoo.names(item)} if isinstance(item, str) else {item.name: item}
        for name, source in found.items():
            if named.setdefault(name, source) is not source:
                raise ValueError(f"Two programs are called {name!r}.")
    if not named:
        raise ValueError("There is no program to measure.")
    return named


def _outcomes(
    program: str,
    prepare: Callable[[str], Prepared],
    pipelines: Mapping[str, Pipeline],
    plan: Plan,
    metrics: Mapping[str, str | Metric],
) -> Iterator[Result | Failure]:
    try:
        measure = _measuring(prepare(program), plan, metrics)
    except Exception as error:
        reason = f"it fails under jax.jit too. {type(error).__name__}: {error}"
        yield from (Failure(program, name, reason) for name in pipelines)
        return
    for name, pipeline in pipelines.items():
        try:
            outcome: Result | Failure = measure(name, pipeline)
        except Exception as error:
            outcome = Failure(program, name, f"{type(error).__name__}: {error}")
        yield outcome


def _measuring(
    prepared: Prepared, plan: Plan, metrics: Mapping[str, str | Metric]
) -> Callable[[str, Pipeline], Result]:
    """Run the baseline, and give the function that measures a pipeline against it."""
    program, subject = prepared.program, prepared.subject
    baseline, structure = subject.plain(), subject.flat.results
    expected = jax.block_until_ready(baseline(*baseline.args))
    plain_figures: dict[str, float] = {}
    # Pipelines that compile alike share one measurement: a second would only show noise as effect.
    timed: dict[tuple[str, str], list[tuple[float, ...]]] = {}

    def figures(pipeline: Pipeline, side: Executable, timing: Timing) -> dict[str, float]:
        if not metrics:
            return {}
        flat = side(*side.args), expected
        outputs = (structure.unflatten(arrays[: structure.num_leaves]) for arrays in flat)
        return evaluate(metrics, Version(program, pipeline, side.graph, timing, *outputs))

    def measure(name: str, pipeline: Pipeline) -> Result:
        run, ours = checked_version(subject, name, pipeline)
        sides = baseline, ours
        compiled = ours.hlo.fingerprint, str(pipeline.compiler_options)
        if compiled not in timed:
            clocks = [side.seconds for side in sides]
            timed[compiled] = interleave(clocks, turns=plan.turns, turn_seconds=plan.turn_seconds)
        theirs, timing = (
            s.timing(times, expected) for s, times in zip(sides, timed[compiled], strict=True)
        )
        if math.isinf(timing.drift):
            raise ValueError("its results have NaN or infinities in other places than jax.jit's")
        names = program.name, program.family, name, prepared.graph, fingerprint(run.graph)
        if not plain_figures:
            plain_figures.update(figures(O0, baseline, theirs))
        own = figures(pipeline, ours, timing)
        return Result(*names, dict(run.hits), theirs, timing, prepared.call, own, plain_figures)

    return measure
