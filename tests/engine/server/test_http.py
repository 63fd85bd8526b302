"""The Open Inference Protocol, through Triton's own client and as plain requests."""

import gzip
import http.client
import json
import socket

import numpy as np
import pytest

import clspool
from clspool import kernels as k
from tests.engine.blocking_kernels import ints
from tests.engine.server.support import served, wait_until

pytest.importorskip("hypercorn")

TOKEN = {"Authorization": "Bearer sesame"}
IMAGE = np.arange(12, dtype=np.int32).reshape(3, 4)


@k.pipeline
def same(x):
    return x


def doubling_model():
    onnx = pytest.importorskip("onnx")
    text = (
        '<ir_version: 8, opset_import: ["": 17]> g (float[n, 2] pixels) => (float[n, 2] y) { y = Add(pixels, pixels) }'
    )
    return k.load_onnx(onnx.parser.parse_model(text))


@pytest.fixture(scope="module")
def server():
    with served(http=True, token="sesame", frame_bytes=4 << 20, more={"same": same, "net": doubling_model()}) as server:
        yield server


@pytest.fixture
def triton(server):
    module = pytest.importorskip("tritonclient.http")
    with module.InferenceServerClient(server.http) as client:

        def infer(name, inputs, *, binary=True, outputs=(), **options):
            given = []
            for key, array in inputs.items():
                datatype = pytest.importorskip("tritonclient.utils").np_to_triton_dtype(array.dtype)
                given.append(module.InferInput(key, list(array.shape), datatype).set_data_from_numpy(array, binary))
            wanted = [module.InferRequestedOutput(each, binary) for each in outputs] or None
            return client.infer(name, given, outputs=wanted, headers=dict(TOKEN), **options)

        client.call, client.Error = infer, module.InferenceServerException
        yield client


def request(server, path, body=None, headers=TOKEN):
    connection = http.client.HTTPConnection(server.http, timeout=60)
    try:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def tensor(**changes):
    return {"inputs": [{"name": "input0", "datatype": "INT32", "shape": [2], "data": [1, 2]} | changes]}


def test_health_and_metadata(triton):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    assert triton.is_model_ready("scaled", "1", headers=TOKEN)
    assert not triton.is_model_ready("sharpen", headers=TOKEN)
    assert triton.get_server_metadata(TOKEN) == {
        "name": "clspool",
        "version": "1.2",
        "extensions": ["binary_tensor_data"],
    }
    model = triton.get_model_metadata("net", headers=TOKEN)
    assert model["inputs"] == [{"name": "pixels", "datatype": "FP32", "shape": [-1, 2]}]
    assert model["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}]
    triton.call("scaled", {"image": IMAGE})
    function = triton.get_model_metadata("scaled", headers=TOKEN)
    assert [each["name"] for each in function["inputs"]] == ["image", "gain", "offset"]
    assert function["outputs"][0] == {"name": "image", "datatype": "INT32", "shape": [-1, -1]}


@pytest.mark.parametrize("binary", [True, False])
def test_inputs_and_outputs_go_by_name(triton, binary):
    inputs = {"offset": np.array(5, np.int32), "image": IMAGE}
    result = triton.call("scaled", inputs, binary=binary, outputs=["image"], request_id="a", priority=1, timeout=10**8)
    np.testing.assert_array_equal(result.as_numpy("image"), IMAGE * 2 + 5, strict=True)
    assert result.as_numpy("total") is None
    assert result.get_response()["id"] == "a"
    assert (
        triton.call("increment", {"input0": IMAGE}, binary=binary).as_numpy("output0").tolist() == (IMAGE + 1).tolist()
    )
    assert triton.call("net", {"pixels": np.float32([[1, 2]])}, binary=binary).as_numpy("y").tolist() == [[2, 4]]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("dtype", ["uint64", "bool", "int8", "uint16", "float16", "float64", "float32"])
def test_values_survive_both_forms(triton, dtype):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo("uint8" if dtype == "bool" else dtype)
    for array in np.array([limits.min, limits.max, 1], dtype), np.zeros((0, 3), dtype), np.ones(40_000, dtype):
        for binary in {True, dtype == "float16"}:  # the client has no JSON for float16
            output = triton.call("same", {"x": array}, binary=binary, outputs=["output0"]).as_numpy("output0")
            np.testing.assert_array_equal(output, array, strict=True)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate", None])
def test_large_and_compressed_requests(triton, algorithm):
    array = np.arange(700_000, dtype=np.int32)
    result = triton.call("increment", {"input0": array}, request_compression_algorithm=algorithm)
    assert np.array_equal(result.as_numpy("output0"), array + 1)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "words"),
    [
        ("sharpen", {"x": IMAGE}, {}, "404.*no operator 'sharpen'"),
        ("scaled", {"picture": IMAGE}, {}, "400.*no input 'picture'"),
        ("scaled", {"gain": IMAGE}, {}, "400.*needs the input 'image'"),
        ("scaled", {"image": IMAGE}, {"outputs": ["sum"]}, "400.*no output 'sum'; it has image, total"),
        ("net", {"pixels": IMAGE}, {}, "400.*InvalidJobError.*the model takes float32"),
        ("slow_to_trace", {"x": IMAGE}, {"timeout": 1000}, "504.*JobTimeoutError"),
    ],
)
def test_errors_name_their_cause(triton, name, inputs, options, words):
    with pytest.raises(triton.Error, match=words):
        triton.call(name, inputs, **options)


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (tensor(data=[[1], [2]], shape=[2, 1]), {}, 200, '"data": [2,3]'),
        (tensor(data=[1.5, 2]), {}, 400, "holds a float"),
        (tensor(data=["1", 2]), {}, 400, "holds a str"),
        (tensor(data=[[1], 2]), {}, 400, "holds a list"),
        (tensor(data=[2**31, 2]), {}, 400, "out of bounds"),
        (tensor(data=[1e39, 2], datatype="FP32"), {}, 400, "overflow"),
        (tensor(data=[[1, 2]], shape=[2, 1]), {}, 400, "its data's is [1, 2]"),
        (tensor(shape=[10**15]), {}, 400, "its data's is [2]"),
        (tensor(shape=[-2]), {}, 400, "list of sizes"),
        (tensor(datatype="BYTES"), {}, 400, "must be one of BOOL"),
        (tensor(parameters={"binary_data_size": 8}), {}, 400, "has 0 left"),
        (tensor(parameters={"shared_memory_region": "a"}), {}, 400, "not supported"),
        ({"inputs": tensor()["inputs"] * 2}, {}, 400, "twice"),
        ({"inputs": [5]}, {}, 400, "must be an object"),
        ({}, {}, 400, "inputs is missing"),
        (b"[" * 100_000, {}, 400, "not JSON"),
        (b'{"inputs": []}xx', {"Inference-Header-Content-Length": "14"}, 400, "2 bytes that no input"),
        (b"{}", {"Inference-Header-Content-Length": "-1"}, 400, "number of bytes"),
        (b"", {"Content-Length": str(10**12)}, 413, "--max-frame"),
        (b"", {"Content-Length": str(1 << 20)}, 413, "send binary data"),
        (bytes(20 << 20), {}, 413, "--max-frame"),
        (gzip.compress(bytes(5 << 20)), {"Content-Encoding": "gzip"}, 413, "--max-frame"),
        (gzip.compress(b"{}")[:-9], {"Content-Encoding": "gzip"}, 400, "not whole"),
        (tensor(), {"Authorization": "Bearer sesam"}, 401, "token"),
    ],
    ids=range(24),
)
def test_plain_requests(server, monkeypatch, body, headers, status, words):
    # On a busy machine the largest body takes longer to send than the server would go on discarding it.
    monkeypatch.setattr("clspool.engine.server.http_app._DISCARDING_SECONDS", 60)
    answer = request(server, "/v2/models/increment/infer", body, TOKEN | headers)
    assert answer[0] == status
    assert words in answer[1]


@pytest.mark.parametrize("path", ["/v2", "/metrics", "/v2/models/net", "/v2/models/sharpen/ready"])
def test_all_but_health_needs_the_token(server, path):
    assert request(server, path, headers={})[0] == 401


def test_metrics_count_the_jobs_of_both_protocols():
    from prometheus_client.parser import text_string_to_metric_families

    with served(http=True) as server, clspool.connect(server.address) as client:
        assert len(list(client.map("increment", [ints(1), ints(2), ()]))) == 3
        request(server, "/v2/models/increment/infer", tensor())
        families = text_string_to_metric_families(request(server, "/metrics")[1])
        values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
        device = server.statistics().workers[0].id
    assert values["clspool_jobs_total", "increment", "done"] == values[("clspool_batch_size_sum",)] == 3
    assert values["clspool_jobs_total", "increment", "failed"] == 1
    assert values["clspool_job_seconds_count", "increment"] == 4
    assert values["clspool_batch_size_bucket", "2.0"] == values[("clspool_batch_size_count",)] >= 2
    assert values["clspool_worker_healthy", device, "0"] == 1
    assert values[("clspool_jobs_waiting",)] == 0


def started_request(server):
    host, port = server.http.split(":")
    body, connection = json.dumps(tensor(data=[0, 0])), socket.create_connection((host, int(port)), 60)
    head = f"POST /v2/models/spin/infer HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    wait_until(lambda: server.statistics().jobs_running + server.statistics().jobs_waiting == 1)
    return connection


def test_a_client_that_leaves_is_cancelled_and_one_that_stays_is_finished(gate):
    with served(http=True, connections=1) as server:
        gate.close()
        with started_request(server), socket.create_connection(server.http.split(":"), 60) as further:
            assert b"503" in further.recv(999)
        wait_until(lambda: server.service.jobs_in_hand == server.service.connections == 0)
        with started_request(server) as connection, connection.makefile("rb") as answer:
            server.shut_down()
            gate.open()
            assert answer.read().startswith(b"HTTP/1.1 200")


def test_a_body_that_is_still_arriving_does_not_hold_up_a_shutdown():
    with served(http=True) as server, socket.create_connection(server.http.split(":"), 60) as slow:
        slow.sendall(b"POST /v2/models/spin/infer HTTP/1.1\r\nHost: a\r\n")
        slow.sendall(b"Expect: 100-continue\r\nContent-Length: 9\r\n\r\n{")
        assert slow.recv(999).startswith(b"HTTP/1.1 100")
        server.shut_down()
        assert slow.recv(999).startswith(b"HTTP/1.1 503")


def test_a_socket_client_at_the_http_port_is_told_so(server):
    with pytest.raises(clspool.ServerError, match="port of --http"):
        clspool.connect(f"tcp://{server.http}")
