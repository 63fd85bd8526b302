"""`clspool tune`: its options, and the typical jobs that it times."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from clspool import kernels as k
from clspool.errors import Error, InvalidJobError
from clspool.kernels import TensorInfo
from clspool.kernels.authoring.target import Choice

if TYPE_CHECKING:
    from clspool.workers.devices.device import Device
    from clspool.workers.tuning.tuner import Problem


def tune(
    devices: Annotated[str, typer.Option(help="Devices, separated by commas.")] = "auto",
    only: Annotated[list[str] | None, typer.Option(metavar="OPERATOR", help="Tune only this operator.")] = None,
) -> None:
    """Find the operators' fastest variants and local sizes.

    They are stored, and engines opened later use them.
    """
    from clspool.workers.devices import discovery

    known = sorted({problem.operator.label for problem in _problems(on_cpu=True)})
    if unknown := set(only or ()) - set(known):
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is not among {', '.join(known)}", param_hint="--only")
    distinct = {(each.name, each.driver, each.compute_units): each for each in discovery.select(devices.split(","))}
    for device in distinct.values():
        _tune_device(device, only or known)


def _tune_device(device: Device, operators: list[str]) -> None:
    from clspool.workers.tuning.tuner import Tuner
    from clspool.workers.tuning.tuning_file import load_tuning, save_tuning

    print(f"{device.id} {device.name}")
    with contextlib.closing(Tuner(device)) as tuner:
        for problem in _problems(on_cpu=device.kind == "cpu"):
            if problem.operator.label in operators:
                name = f"{problem.operator.label} on {', '.join(map(str, problem.inputs[:2]))}"
                try:
                    before, after = tuner.tune(problem)
                    print(f"  {name:<76} {before * 1e6:9.0f} µs -> {after * 1e6:9.0f} µs", flush=True)
                except InvalidJobError as error:
                    print(f"  {name}: skipped ({error})")
    choices = {key: choice for key, choice in (load_tuning(device) | tuner.choices).items() if choice != Choice()}
    try:
        print(f"Stored {len(choices)} choices that beat the defaults in {save_tuning(device, choices)}")
    except OSError as error:
        raise Error(f"cannot store the tuning: {error}") from None


def _problems(*, on_cpu: bool) -> Iterator[Problem]:
    """A typical job for each size class that streams are likely to meet."""
    from clspool.workers.tuning.tuner import Problem

    for shape in [(480, 640), (1080, 1920), *([] if on_cpu else [(4096, 4096)])]:
        image, gradient = TensorInfo(shape, "uint8"), TensorInfo(shape, "int16")
        for stencil in (k.Gaussian3x3, k.Sobel3x3, k.Box3x3, k.Median3x3, k.Dilate, k.Erode):
            yield Problem(stencil(), (image,))
        yield Problem(k.MagnitudePhase(), (gradient, gradient))
        yield Problem(k.SimpleKernel("x * 2 + 1"), (TensorInfo(shape, "float32"),))
        yield Problem(k.Concatenate(), (image,) * 4)
    sizes = [256, 512, 1024, *([] if on_cpu else [2048, 4096])]
    for rows, size in [*zip(sizes, sizes, strict=True), (16, sizes[-1])]:
        for operator, dtype in [
            (k.GemmLowp(-128, -128, 0, 1, 12), "uint8"),
            (k.MatMulInteger(), "uint8"),
            (k.MatMul(), "float32"),
        ]:
            yield Problem(operator, (TensorInfo((rows, size), dtype), TensorInfo((size, size), dtype)), (1,))
    for channels, side, kernel in [(64, 56, 3), (128, 28, 3), (256, 14, 3), (512, 7, 3), (64, 56, 5), (256, 56, 1)]:
        images = TensorInfo((4 if on_cpu else 32, channels, side, side), "float32")
        weights = TensorInfo((channels, channels, kernel, kernel), "float32")
        yield Problem(k.Conv2d(padding=kernel // 2), (images, weights), (1,))
