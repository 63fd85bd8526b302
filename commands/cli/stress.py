"""`clspool stress`: its options and its printed report."""

import functools
import json
from typing import Annotated, Any

import trio
import typer

from clspool.commands.cli.options import FAILED, INTERRUPTED


def stress(
    devices: Annotated[str, typer.Option(help="Devices, separated by commas. Name one twice for two workers.")] = "all",
    seconds: Annotated[float, typer.Option(min=0, help="Run at least this long.")] = 10,
    jobs: Annotated[int, typer.Option(min=0, help="Run until this many results are verified.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the data and the sequence of jobs.")] = 0,
    faults: Annotated[bool, typer.Option("--faults", help="Keep killing the worker processes.")] = False,
    isolate: Annotated[bool, typer.Option("--isolate", help="Use worker processes, as --faults does.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Run a heavy load, and verify every result.

    It mixes operators, sizes, priorities and cancellations. Exits 1 if any result is wrong, lost or repeated, or any
    job fails. Ctrl-C gives the report so far.
    """
    from clspool.commands.stress.run import run_stress

    options: dict[str, Any] = {"seconds": seconds, "jobs": jobs, "seed": seed, "faults": faults, "isolate": isolate}
    report = trio.run(functools.partial(run_stress, devices.split(","), **options))
    print(json.dumps(report, indent=2) if as_json else _describe(report))
    if not report["passed"]:
        raise typer.Exit(FAILED)
    if report["interrupted"]:
        raise typer.Exit(INTERRUPTED)


def _describe(report: dict[str, Any]) -> str:
    latencies = (f"{name} {value * 1e3:.1f} ms" for name, value in report["latency_seconds"].items() if value)
    rows = {
        "jobs": ", ".join(f"{count:,} {ending.replace('_', ' ')}" for ending, count in report["jobs"].items()),
        "throughput": f"{report['jobs_per_second']:,.0f} jobs/s over {report['seconds']:.1f} s",
        "latency": ", ".join(latencies),
        "memory": " ".join(str(sample >> 20) for sample in report["resident_bytes"]) + " MiB, evenly over the run",
        "kills": str(report["kills"]),
        **{w["id"]: f"{w['share']:.1%} of the jobs, {w['restarts']} restarts" for w in report["workers"]},
    }
    verdict = "interrupted, with no fault so far" if report["interrupted"] else "passed"
    if not report["passed"]:
        verdict = f"FAILED with seed {report['seed']}: {report['first_error'] or 'see above'}"
    return "\n".join([*(f"{name:<12}{text}" for name, text in rows.items()), verdict])
