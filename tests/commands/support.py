"""Calls the command, and makes and inspects folders."""

import itertools
import json
import os
import subprocess
import sys

import cv2
import numpy as np
from PIL import Image
from typer.testing import CliRunner

import clspool
from clspool.commands.cli import app


class Killed(BaseException):
    """Stands for the end of the process, at a step of a test's choosing."""


def fail_writes_from(last, error, patch):
    """Makes each change to a file raise `error`, from the one numbered `last` on. Returns the counter of changes."""
    taken = itertools.count()

    def failing(function):
        def step(*arguments, **options):
            if next(taken) >= last:
                raise error
            return function(*arguments, **options)

        return step

    for name in ("replace", "unlink", "fsync", "write", "writev"):
        patch.setattr(os, name, failing(getattr(os, name)))
    return taken


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def run(*arguments, status=0):
    """The summary of `clspool run`."""
    result = call("run", *arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def counts(summary):
    return {key: summary[key] for key in ("done", "up_to_date", "skipped", "failed") if summary[key]}


def start(*arguments, **options):
    command = [sys.executable, "-m", "clspool", "run", *map(str, arguments)]
    return subprocess.Popen(command, text=True, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options)


def noise(*shape, dtype=np.uint8, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        return random.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.random(shape).astype(dtype)


def picture(path, seed=0, shape=(20, 30)):
    """Saves a grey PNG, whatever the suffix, and returns its pixels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = noise(*shape, seed=seed)
    Image.fromarray(pixels).save(path, "PNG")
    return pixels


def blurred(pixels):
    return cv2.GaussianBlur(pixels, (3, 3), 0, borderType=cv2.BORDER_REPLICATE)


def load(path):
    return clspool.Result.unpack(path.read_bytes()).unwrap()


def outputs(folder):
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    return sorted(name for name in names if not name.startswith(".clspool/"))


def contents(folder):
    """Everything in it, hidden files and empty folders too."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


GEO_TAGS = [
    (33550, "d", 3, (10.0, 10.0, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 399960.0, 5000040.0, 0.0)),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
    (34737, "s", 0, "WGS 84 / UTM zone 33N|"),
]


def nodata_tag(value):
    return 42113, "s", 0, str(value)
