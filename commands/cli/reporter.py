"""What `clspool run` prints: progress, failures and skipped files to stderr, and the summary to stdout."""

import contextlib
import json
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import typer

from clspool.commands.cli.options import FAILED, INTERRUPTED
from clspool.commands.cli.text import escape, escape_lines, print_stderr, print_stdout
from clspool.commands.folder_run.errors import StopError
from clspool.commands.folder_run.finding import HIDDEN
from clspool.commands.folder_run.run import Failure, RunSummary, Skipped

if TYPE_CHECKING:
    from rich.console import Console

_TO_CONTINUE = "The same command continues from here."
_SKIPPED_SHOWN = 5
_KINDS_SHOWN = 40


class Reporter:
    """As a context manager, it prints the summary of a run that got under way, and sets the exit status."""

    def __init__(self, output: Path, as_json: bool) -> None:
        self.summary = RunSummary()
        self.table: Path | None = None  # once it is written
        self._output = output
        self._as_json = as_json
        self._start = time.monotonic()

    def waiting(self, event: str) -> None:
        print_stderr(f"Waiting for {escape(event)}.")

    def failure(self, failure: Failure) -> None:
        print_stderr(f"{escape(failure.file)}: {escape_lines(failure.error)}")

    @contextlib.contextmanager
    def progress(self, label: str, count: Callable[[], int], *, compiles_long: bool) -> Iterator[None]:
        """Until the first file is done, it shows what is being compiled: in a log too, if that `compiles_long`."""
        compiles: list[str] = []

        def note(message: str) -> None:
            compiles.append(f"{escape(message)} (step {len(compiles) + 1})")
            if compiles_long and console is None and not self.summary.done:
                print_stderr(f"{escape(label)}: {compiles[-1]}")

        console = _terminal()
        with (
            _watching_compiles(note),
            self._bar(console, label, count, compiles) if console else contextlib.nullcontext(),
        ):
            yield

    @contextlib.contextmanager
    def _bar(self, console: Any, label: str, count: Callable[[], int], compiles: list[str]) -> Iterator[None]:
        from rich.live import Live
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        name = TextColumn("{task.description}", markup=False)
        bar = Progress(name, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), console=console)
        task = bar.add_task(escape(label), total=count())

        def render() -> Progress:
            doing = f": {compiles[-1][:60]}" if compiles and not self.summary.done else ""
            bar.update(task, completed=self.summary.seen, description=escape(label) + doing)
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
        for line in _skipped_lines(self.summary.skipped):
            print_stderr(escape(line))
        if stopped:
            print_stderr(f"clspool: {escape_lines(stopped)}. {_TO_CONTINUE}")
        seconds = time.monotonic() - self._start
        print_stdout(self._json(seconds, stopped) if self._as_json else self._text(seconds))
        if status:
            raise typer.Exit(status) from None

    def _json(self, seconds: float, stopped: str | None) -> str:
        summary = self.summary
        fields = {
            "version": 1,
            "output": str(self._output),
            "done": summary.done,
            "up_to_date": summary.up_to_date,
            "skipped": len(summary.skipped),
            "failed": len(summary.failures),
            "renamed": summary.renamed,
            "failures": [failure._asdict() for failure in sorted(summary.failures)],
            "skipped_files": [each._asdict() for each in sorted(summary.skipped)],
            "stopped": stopped,
            "seconds": round(seconds, 3),
        }
        if self.table:
            fields["table"] = str(self.table)
        return json.dumps(fields, indent=2)

    def _text(self, seconds: float) -> str:
        summary = self.summary
        text = (
            f"{summary.done} done, {summary.up_to_date} up to date, {len(summary.skipped)} skipped, "
            f"{len(summary.failures)} failed in {seconds:.1f} s. Outputs are in {escape(str(self._output))}"
        )
        if self.table:
            text += f", and the table in {escape(str(self.table))}"
        if summary.renamed:
            text += f"\n{summary.renamed} renamed with a ~, so as not to overwrite another file."
        return text


@contextlib.contextmanager
def _watching_compiles(note: Callable[[str], None]) -> Iterator[None]:
    def take(record: logging.LogRecord) -> bool:
        note(record.getMessage())
        return False

    logger = logging.getLogger("clspool.compiles")
    logger.setLevel(logging.INFO)
    logger.addFilter(take)
    try:
        yield
    finally:
        logger.removeFilter(take)
        logger.setLevel(logging.NOTSET)


def _terminal() -> "Console | None":
    """rich is slow to import, so it is asked only if stderr is a terminal or may be made to count as one."""
    if not (os.isatty(2) or os.environ.keys() & {"FORCE_COLOR", "TTY_COMPATIBLE"}):
        return None
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    return console if console.is_terminal else None


def _skipped_lines(skipped: Sequence[Skipped]) -> Iterator[str]:
    """The first few by name, and the rest by kind, so that no sort of data is left out unnoticed."""
    ordered = sorted(skipped, key=lambda each: each.reason == HIDDEN)  # hidden files last: they are seldom data
    for file, reason in ordered[:_SKIPPED_SHOWN]:
        yield f"Skipped {file}: {reason}"
    if rest := ordered[_SKIPPED_SHOWN:]:
        kinds = [f"{count} {kind}" for kind, count in Counter(map(_kind, rest)).most_common()]
        if len(kinds) > _KINDS_SHOWN:
            kinds[_KINDS_SHOWN:] = [f"and {len(kinds) - _KINDS_SHOWN} other kinds"]
        yield f"Skipped {len(rest)} more, which --json lists: {', '.join(kinds)}"


def _kind(skipped: Skipped) -> str:
    if skipped.reason == HIDDEN:
        return "hidden"
    name = Path(skipped.file.lower())
    suffix = "".join(name.suffixes[-2:]) if name.suffix == ".gz" else name.suffix  # as in .nii.gz
    if suffix[1:].isdigit():
        return "numbered"
    return suffix or "without a suffix"
