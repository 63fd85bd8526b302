"""Works around drivers that split an `-I` folder at its spaces, quoted or not: they get a link to the folder."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

_PREFIX = "clspool-include-"


@contextlib.contextmanager
def linked_folders(options: Sequence[str]) -> Iterator[list[str]]:
    """The options, with a link for each such folder. A link's name is its option's position."""
    linked = list(options)
    with contextlib.ExitStack() as stack:
        for position, option in enumerate(options):
            if option.startswith("-I/") and re.search(r"""[\s"'\\]""", option) and Path(option[2:]).is_dir():
                link = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX)), str(position))
                link.symlink_to(option[2:])
                linked[position] = f"-I{link}"
        yield linked


def restore_folders(log: str, options: Sequence[str]) -> str:
    """A build log with the folders' own paths in place of the links'."""
    return re.sub(rf"/\S*/{_PREFIX}\w+/(\d+)", lambda link: options[int(link[1])][2:], log)
