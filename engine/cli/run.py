"""`clspool run`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import trio
import typer

from clspool import kernels as k
from clspool.engine.engine import open_engine


@k.pipeline
def edges(image: k.Symbol) -> Any:
    return k.MagnitudePhase()(*k.Sobel3x3()(k.Gaussian3x3()(image)))


def run(
    operator: Annotated[Literal["edges"], typer.Argument(metavar="OP")],
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", exists=True)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR")],
    file_format: Annotated[Literal["msgpack", "png"], typer.Option("--format")] = "msgpack",
) -> None:
    """Run an operator on files and folders."""
    from PIL import Image
    from rich.progress import track

    files = [(path, Path(path.name)) for path in inputs if path.is_file()]
    files += [(path, path.relative_to(top)) for top in inputs for path in top.rglob("*") if path.is_file()]

    async def run_all() -> None:
        images = (np.asarray(Image.open(path).convert("L")) for path, _ in files)
        async with open_engine() as engine, engine.map(edges, images) as results:
            for _, name in track(files, "edges"):
                result = await results.receive()
                (output / name).parent.mkdir(parents=True, exist_ok=True)
                for index, array in enumerate(result.unwrap() if file_format == "png" else ()):
                    picture = (array * (255 / max(array.max(), 1))).astype(np.uint8)
                    Image.fromarray(picture).save(output / f"{name}.{index}.png")
                if file_format == "msgpack":
                    (output / f"{name}.msgpack").write_bytes(result.pack())

    trio.run(run_all)
    print(f"{len(files)} done, in {output}")
