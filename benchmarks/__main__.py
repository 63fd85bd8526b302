"""Runs the benchmarks on the devices at hand, and writes a table and a chart."""

import argparse
import importlib
import json
from pathlib import Path

import clspool
from benchmarks import measure
from benchmarks.report import draw_chart, format_row, table

MODULES = [
    "frames",
    "numpy_pipelines",
    "imaging",
    "filters",
    "small_jobs",
    "own_kernels",
    "long_pipeline",
    "compiling",
    "overlap",
    "many_devices",
    "gemm",
    "portable",
    "convolution",
    "bandwidth",
    "files",
    "cluster",
    "models",
    "serving",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"of {', '.join(MODULES)}; by default all")
    parser.add_argument("--device", action="append", help="an id or a kind; by default every device")
    parser.add_argument("-o", "--output", type=Path, default=Path("output/benchmarks"))
    arguments = parser.parse_args()
    if unknown := set(arguments.modules) - set(MODULES):
        parser.error(f"there is no benchmark {', '.join(unknown)}")

    arguments.output.mkdir(parents=True, exist_ok=True)
    for device in clspool.devices():
        if arguments.device and not {device.id, device.kind} & set(arguments.device):
            continue
        title = f"{device.name}, {device.compute_units} compute units, {device.driver}"
        print(title, flush=True)
        rows = []
        for name in arguments.modules or MODULES:
            for row in importlib.import_module(f"benchmarks.{name}").rows(device):
                print(format_row(row), flush=True)
                rows.append(row)
        stem = arguments.output / device.id.replace(":", "")
        stem.with_suffix(".md").write_text(f"{title}\n\n{table(rows)}\n", encoding="utf-8")
        stem.with_suffix(".json").write_text(json.dumps({"title": title, "rows": rows}))
        if rows and measure.peer("matplotlib"):
            draw_chart(title, rows, stem.with_suffix(".svg"))
    if measure.skipped_peers:
        print("Skipped, since they are not installed:", ", ".join(sorted(measure.skipped_peers)))
    print(f"Tables and charts are in {arguments.output}")


if __name__ == "__main__":
    main()
