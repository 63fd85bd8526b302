"""What `clspool run` prints: progress and failures to stderr, and the summary to stdout."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import typer

from clspool.engine.batch.errors import StopError
from clspool.engine.batch.run import Failure, Summary
from clspool.engine.cli.options import FAILED, INTERRUPTED
from clspool.engine.cli.text import note, plain, plain_lines, say

_TO_CONTINUE = "The same command continues from here."


class Report:
    """As a context manager, it prints the summary of a run that got under way, and sets the exit status."""

    def __init__(self, output: Path, as_json: bool) -> None:
        self.summary = Summary()
        self._output = output
        self._as_json = as_json
        self._start = time.monotonic()

    def waiting(self, event: str) -> None:
        note(f"Waiting for {plain(event)}.")

    def failure(self, failure: Failure) -> None:
        note(f"{plain(failure.file)}: {plain_lines(failure.error)}")

    @contextlib.contextmanager
    def progress(self, label: str, count: Callable[[], int]) -> Iterator[None]:
        from rich.console import Console

        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        if not console.is_terminal:
            yield
            return
        from rich.live import Live
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        name = TextColumn("{task.description}", markup=False)
        bar = Progress(name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), console=console)
        task = bar.add_task(plain(label), total=count())

        def render() -> Progress:
            bar.update(task, completed=self.summary.seen)
            return bar

        # It draws on a thread of its own, and moves what is printed to stderr above the bar.
        with Live(console=console, get_renderable=render, redirect_stdout=False):
            yield

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            stopped, status = "interrupted", INTERRUPTED
        elif isinstance(error, StopError):
            stopped, status = str(error), FAILED
        elif error is None:
            stopped, status = None, FAILED if self.summary.failures else 0
        else:
            return
        if stopped:
            note(f"clspool: {plain_lines(stopped)}. {_TO_CONTINUE}")
        seconds = time.monotonic() - self._start
        say(self._json(seconds, stopped) if self._as_json else self._text(seconds))
        if status:
            raise typer.Exit(status) from None

    def _json(self, seconds: float, stopped: str | None) -> str:
        summary = self.summary
        fields = {
            "version": 1,
            "output": str(self._output),
            "done": summary.done,
            "up_to_date": summary.up_to_date,
            "skipped": summary.skipped,
            "failed": len(summary.failures),
            "renamed": summary.renamed,
            "failures": [failure._asdict() for failure in sorted(summary.failures)],
            "stopped": stopped,
            "seconds": round(seconds, 3),
        }
        return json.dumps(fields, indent=2)

    def _text(self, seconds: float) -> str:
        summary = self.summary
        text = (
            f"{summary.done} done, {summary.up_to_date} up to date, {summary.skipped} skipped, "
            f"{len(summary.failures)} failed in {seconds:.1f} s. Outputs are in {plain(str(self._output))}"
        )
        if summary.renamed:
            text += f"\n{summary.renamed} renamed with a ~, so as not to overwrite another file."
        return text
