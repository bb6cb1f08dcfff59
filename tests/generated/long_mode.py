"""The long mode: `python -m tests.generated --count 10000`. Case n is the same on every run."""

import argparse
import collections
import pathlib
import random
import signal
import time
import traceback

import jax
from tqdm import tqdm

from tests.generated.cases import draw_case
from tests.generated.judging import Broken, check
from tests.generated.pipelines import VARIANTS

_VARIANTS = {draw.__name__: draw for draw in VARIANTS}
_PASSED = "passed"
_UNFINISHED = "ended the process"


def outcome_of(seed, step, variant):
    """A line that says how the case went, and the whole story."""
    try:
        check(draw_case(random.Random(seed), step, _VARIANTS.get(variant)))
    except Broken as error:
        return error.summary, str(error)
    except Exception as error:
        return repr(error)[:100], traceback.format_exc(-4, chain=False)
    return _PASSED, ""


def read_log(path):
    """The last word on each case. One that was begun and has no other killed its process."""
    lines = path.read_text().splitlines() if path and path.exists() else []
    return {int(seed): outcome for seed, _, outcome in (line.partition(" ") for line in lines)}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first case's seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--step", help="begin every program with the step of this name")
    parser.add_argument("--pipeline", choices=_VARIANTS, help="try only this kind of pipeline")
    parser.add_argument("--log", type=pathlib.Path, help="record cases here, and skip those done")
    parser.add_argument("--limit", type=float, default=120, help="seconds of CPU for one case")
    options = parser.parse_args(argv)

    def record(seed, outcome):
        outcomes[seed] = outcome
        if options.log:
            with options.log.open("a") as log:
                print(seed, outcome, file=log)

    seeds, outcomes = range(options.start, options.start + options.count), read_log(options.log)
    waiting = [seed for seed in seeds if outcomes.get(seed) != _PASSED]
    waiting = [seed for seed in waiting if outcomes.get(seed) != _UNFINISHED]
    told, started = set(), time.process_time()
    for seed in tqdm(waiting, disable=None):
        record(seed, _UNFINISHED)
        signal.setitimer(signal.ITIMER_PROF, options.limit)
        try:
            outcome, story = outcome_of(seed, options.step, options.pipeline)
        except KeyboardInterrupt:
            record(seed, "interrupted")
            raise
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        record(seed, outcome)
        if story and (outcome not in told or outcome.endswith("no one rule")):
            told.add(outcome)
            tqdm.write(f"\nCase {seed}: {story}")
        if seed % 250 == 249:  # Each compiled program holds memory maps, of which there are few.
            jax.clear_caches()

    faults = collections.defaultdict(list)
    for seed in seeds:
        if outcomes[seed] != _PASSED:
            faults[outcomes[seed]].append(seed)
    print(
        f"\n{sum(map(len, faults.values()))} of {len(seeds)} cases from {seeds.start} failed on "
        f"JAX {jax.__version__}. This run judged {len(waiting)} in "
        f"{time.process_time() - started:.0f} s of CPU."
    )
    for outcome, failed in faults.items():
        print(f"{len(failed):5} x {outcome} {failed[:8]}")
    return bool(faults)
