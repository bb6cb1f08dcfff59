"""The `graphlab` command."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import jax

from graphlab import measure, studies, zoo
from graphlab.checking.verify import VerificationError
from graphlab.levels import LEVELS, O3
from graphlab.measure.comparing import race
from graphlab.measure.executable import Subject
from graphlab.studies.files import load_experiment


def demo(options: argparse.Namespace) -> int:
    """Optimise one of the zoo's programs, verify it, and time it beside jax.jit."""
    program = zoo.load(options.program, options.size)
    print(f"{program.name} ({options.size}), JAX {jax.__version__} on {jax.default_backend()}\n")
    subject = Subject(program.fn, program.args, {})
    staged = subject.stage(O3)
    run, fast = staged.run, subject.of_staged(O3.name, staged)
    print(f"O3 took {run.original.size} nodes to {run.graph.size} in {run.seconds:.2f} s.\n")
    print(measure.Table(["rule", "hits"], [[r, str(n)] for r, n in run.hits.most_common()]))
    plain = subject.plain()
    checked = subject.verify(plain, fast, staged)
    print(
        f"\nVerified on {len(checked.trials)} sets of inputs. "
        f"The largest relative error is {checked.max_error:.0e}.\n"
    )
    times = race([lambda: plain, lambda: fast])
    print(times)
    print(f"\nO3 runs at {times.speedup(O3.name).value:.1f}x the speed of jax.jit.")
    return 0


def bench(options: argparse.Namespace) -> int:
    """Time the levels on the zoo, beside jax.jit."""
    common: dict[str, Any] = {"path": options.save, "progress": sys.stderr.isatty()}
    if options.rerun:
        earlier = load_experiment(options.rerun)
        record = studies.rerun(earlier, code=options.code, **common)
    elif options.code:
        raise ValueError("--code goes with --rerun FILE.")
    else:
        earlier, levels = None, [LEVELS[name] for name in dict.fromkeys(options.levels)]
        programs = zoo.names(*options.programs)
        record = studies.experiment(programs, levels, size=options.size, **common)
    print("Speed-up over jax.jit, with 95% intervals")
    print("JAX {jax}, {device}, {cores} cores\n".format(**record.environment))
    for quantity in record.quantities:
        table = record.table(quantity)
        forms = {"text": repr(table), "markdown": table.markdown(), "latex": table.latex()}
        print(f"\n{quantity}\n\n" * (quantity != "speedup") + forms[options.format])
    for remark in record.remarks:
        print(remark)
    if earlier and earlier.results:
        print(f"\n{studies.changes(earlier, record)}")
    for failure in record.failures:
        print(failure, file=sys.stderr)
    return 1 if record.failures else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("graphlab", description="Optimise and measure JAX programs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any) -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub.add_argument("--size", choices=zoo.SIZES, default="large", help="default: large")
        sub.set_defaults(run=run)
        return sub

    known = f"one of {', '.join(zoo.names())}; default: mobilenet_v2"
    command(demo).add_argument("program", nargs="?", default="mobilenet_v2", help=known)
    sub = command(bench)
    known = f"programs, or the families {', '.join(zoo.FAMILIES)}; default: all"
    sub.add_argument("programs", nargs="*", help=known)
    sub.add_argument(
        "--levels", nargs="+", choices=LEVELS, default=list(LEVELS), help="default: all"
    )
    sub.add_argument("--save", metavar="FILE", help="save the results as JSON, or resume from them")
    sub.add_argument("--rerun", metavar="FILE", help="follow the plan of a definition or a record")
    own = (
        "with --rerun: the script that has the study's own programs, passes and metrics; it is run"
    )
    sub.add_argument("--code", metavar="SCRIPT", help=own)
    sub.add_argument("--format", choices=("text", "markdown", "latex"), default="text")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        return int(options.run(options))
    except (ValueError, OSError, VerificationError) as error:
        print(f"graphlab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
