"""Uses each extra of an installed clspool. `without` them, each must say what to install, and the socket must work."""

import contextlib
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np

import clspool

COMMAND = [sys.executable, "-m", "clspool"]
IMAGE = np.eye(8, dtype=np.uint8)


@contextlib.contextmanager
def server(*arguments):
    command = [*COMMAND, "serve", *arguments, "--listen", "unix:s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            last_address = process.stdout.readline().split()[-1]
            with clspool.connect("unix:s") as client:
                yield client, last_address
        finally:
            process.terminate()
    assert process.returncode == 0


def without_extras():
    with server("edges") as (client, _):
        assert client.run("edges", IMAGE)[0].any()
    for extra, arguments in {
        "serve": "serve edges --http 127.0.0.1:0",
        "onnx": "run model.onnx image.npy -o out",
        "volumes": "run edges image.npy -o out --format zarr",
        "dask": "run edges image.npy -o out --scheduler tcp://127.0.0.1:1",
    }.items():
        ended = subprocess.run([*COMMAND, *arguments.split()], capture_output=True, text=True)
        assert ended.returncode and f"clspool[{extra}]" in ended.stderr, ended.stderr


def with_extras():
    import distributed
    import onnx.parser

    text = '<opset_import: ["": 17]> net (uint8[8, 8] x) => (uint8[8, 8] y) { y = Add(x, x) }'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    with server("model.onnx", "--http", "127.0.0.1:0") as (client, url):
        assert np.array_equal(client.run("model", IMAGE), 2 * IMAGE)
        assert (
            b"clspool_jobs_total"
            in urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/metrics").read()
        )
    subprocess.run([*COMMAND, "run", "model.onnx", "image.npy", "-o", "volumes", "--format", "zarr"], check=True)
    assert np.array_equal(clspool.read(next(Path("volumes").glob("*.zarr"))), 2 * IMAGE)
    with (
        distributed.Client(n_workers=1, dashboard_address="127.0.0.1:0", host="127.0.0.1") as dask,
        clspool.open_cluster(dask) as cluster,
    ):
        assert np.array_equal(cluster.run(clspool.kernels.Add(), np.float32([1]), np.float32([2])), [3])


if __name__ == "__main__":
    np.save("image.npy", IMAGE)
    Path("model.onnx").touch()
    {"with": with_extras, "without": without_extras}[sys.argv[1]]()
