"""What a client cannot do to the server, or to another client."""

import contextlib
import gc
import os
import re
import socket
import stat
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import clspool
from clspool.engine.server import handler
from clspool.engine.server.addresses import Address
from clspool.engine.server.listeners import listening
from tests.engine.blocking_kernels import ints
from tests.engine.server.support import RawClient, framed, served, short_folder, wait_until

LARGE = np.zeros(1 << 20, np.int32)


def job(number, op="increment", *inputs, **options):
    return {"id": number, "op": op, "inputs": list(inputs or [ints(number)]), **options}


def test_a_client_in_plain_msgpack(server):
    with RawClient(server.address) as raw:
        assert raw.welcome["protocol"] == 1
        assert raw.welcome["limits"]["pending_jobs"] == 4096
        raw.send(job(5, "scaled", ints(1, 2), 3, priority=1, timeout=60, unknown={1: 2}), {"cancel": 99})
        answer = raw.receive()
        assert (answer["id"], answer["error"], answer["names"]) == (5, None, ["image", "total"])
        assert answer["outputs"][0].tolist() == [3, 6]
        raw.send(job(5, timeout="soon"))
        assert raw.receive()["error"]["type"] == "InvalidJobError"


@pytest.mark.parametrize("name", ["os:system", "tests/engine/server/operators.py:table", "../model.onnx", "edges"])
def test_only_served_names_run(client, name):
    with pytest.raises(clspool.InvalidJobError, match="has no operator"):
        client.run(name, ints(1))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\xff\xff\xff\xff", "ServerError: a frame has 4,294,967,295 bytes.*--max-frame"),
        (framed(b""), "FormatError: the frame is cut short"),
        (framed(b"\xc1"), "FormatError: the frame is not valid"),
        (framed([1]), "FormatError"),
        (framed({"op": "increment", "inputs": []}), "id is None"),
        (framed({"id": 1, "op": "increment"}), "needs an op"),
        (framed(job(1, "increment", "/etc/hostname")), "neither a tensor nor a number"),
        (framed(job(1, "increment", np.array([object()]))), "must be boolean or numeric"),
        (framed(job(1, timeout=1, time_limit=1)), "not both"),
        (framed(job(1, "slow_to_trace", np.zeros((1, 1, 1)))) * 2, "has not been answered"),
    ],
    ids=range(10),
)
def test_a_malformed_frame_ends_only_its_own_connection(server, client, data, words):
    with RawClient(server.address) as raw:
        raw.socket.sendall(data)
        assert re.search(words, raw.last_words())
    assert client.run("increment", ints(1)) == 2


@pytest.mark.parametrize(
    ("data", "seconds", "words"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", 60, "no hello of clspool's"),
        (framed({"version": 2}), 60, "speaks version 2; this server speaks version 1"),
        (b"\0\0", 0.2, "no hello came"),
    ],
)
def test_a_wrong_or_missing_hello(server, monkeypatch, data, seconds, words):
    monkeypatch.setattr(handler, "HELLO_SECONDS", seconds)
    with RawClient(server.address, hello=False) as raw:
        raw.socket.sendall(data)
        assert words in raw.last_words()


def test_the_token_is_needed_and_never_shown(caplog):
    caplog.set_level("DEBUG")
    with served(token="sesame") as server:
        for token, words in (None, "needs a token"), ("sesam", "is wrong"), ("sésame", "is wrong"):
            with pytest.raises(clspool.ServerError, match=words):
                clspool.connect(server.tcp, token=token)
        with clspool.connect(server.tcp, token="\ufeffsesame\r\n") as client:
            assert client.submit("increment", ints(1)).result() == 2
        assert "sesam" not in caplog.text + repr(server.service)


def test_each_limit_refuses_by_its_option(gate):
    with served(frame_bytes=1 << 20, pending_jobs=3, pending_bytes=100_000, connections=2) as server:
        with clspool.connect(server.address) as client:
            with pytest.raises(clspool.InvalidJobError, match=r"the job has 4,194,4.*--max-frame"):
                client.run("increment", LARGE)
            with pytest.raises(clspool.InvalidJobError, match=r"the result has 4,000,000 bytes.*--max-frame"):
                client.run("table", np.zeros(1000, np.int32))
            with RawClient(server.address), pytest.raises(clspool.ServerError, match="--max-connections"):
                clspool.connect(server.address)
        gate.close()
        too_many = b"".join(framed(job(number, "spin")) for number in range(4))
        too_much = framed(job(0, "spin", LARGE[:30_000])) + (50_000).to_bytes(4)
        for data in too_many, too_much:
            wait_until(lambda: not server.service.connections)
            with RawClient(server.address) as raw:
                raw.socket.sendall(data)
                assert "--max-pending-jobs or --max-pending-bytes" in raw.last_words()
        gate.open()


def test_answers_that_are_not_taken_keep_their_credit():
    with served(pending_jobs=50) as server, RawClient(server.address) as raw, pytest.raises(ConnectionError):
        for number in range(10**5):
            raw.send({"id": number, "statistics": True})


def test_new_shapes_cannot_compile_without_bound():
    name = "new_kernel_for_each_length"
    with served(compiles=2) as server, clspool.connect(server.address) as client:
        assert [client.run(name, ints(*[2] * length))[0] for length in (2, 3)] == [16, 256]
        built = client.statistics().programs_built
        results = list(client.map(name, [ints(*[2] * length) for length in (4, 2, 5, 3)]))
        assert ["--max-compiles" in str(result.error) for result in results] == [True, False, True, False]
        assert client.statistics().programs_built == built
        assert client.run("increment", ints(1)) == 2


def test_silent_stalled_and_killed_clients_hold_up_nobody(server, client):
    with contextlib.ExitStack() as stack:
        stack.enter_context(RawClient(server.address, hello=False))
        half, deaf = (stack.enter_context(RawClient(server.address)) for _ in range(2))
        half.socket.sendall(framed(job(0, "increment", LARGE))[:100_000])
        deaf.send(*(job(number, "increment", LARGE) for number in range(8)))
        assert [result.unwrap()[0] for result in client.map("increment", map(ints, range(99)))] == list(range(1, 100))
    wait_until(lambda: not server.service.jobs_in_hand and server.service.connections == 2)


def test_a_client_that_leaves_has_its_jobs_cancelled(server, gate):
    gate.close()
    with RawClient(server.address) as raw:
        raw.send(*(job(number, "spin") for number in range(40)))
        wait_until(lambda: server.statistics().jobs_waiting + server.statistics().jobs_running == 40)
    wait_until(lambda: server.statistics().jobs_waiting == server.service.jobs_in_hand == 0)


def test_shutting_down_finishes_accepted_jobs_and_refuses_new_ones(gate, monkeypatch):
    monkeypatch.setattr(handler, "STALL_SECONDS", 0.1)
    with served() as server, clspool.connect(server.tcp) as client, RawClient(server.address) as deaf:
        deaf.send(job(0, "increment", LARGE))
        wait_until(lambda: server.statistics().jobs_done == 1)
        gate.close()
        futures = [client.submit("spin", ints(0)) for _ in range(9)]
        wait_until(lambda: server.statistics().jobs_waiting + server.statistics().jobs_running == 9)
        server.shut_down()
        with pytest.raises(clspool.ServerError, match="shutting down"):
            client.submit("increment", ints(1)).result()
        gate.open()
        assert [future.result()[0] for future in futures] == [0] * 9
        wait_until(lambda: not server.service.connections)
        with pytest.raises(clspool.ServerError, match="cannot connect"):
            client.run("increment", ints(1))


def test_shutting_down_waits_for_answers_that_the_system_still_holds(monkeypatch):
    monkeypatch.setattr(handler, "STALL_SECONDS", 60)
    monkeypatch.setattr(handler, "_LINGER_SECONDS", 0)
    with served() as server, RawClient(server.tcp) as busy:
        busy.send(*(job(number, "increment", LARGE[:10_000]) for number in range(16)))
        wait_until(lambda: server.statistics().jobs_done == 16)
        server.shut_down()
        time.sleep(0.2)
        busy.send({"cancel": 99})  # a closed socket would answer with a reset
        assert sorted(busy.receive()["id"] for _ in range(16)) == list(range(16))
        assert "shutting down" in busy.last_words()


def test_a_clients_deadline_holds_beside_the_servers_shorter_limit(gate):
    with served(engine={"max_pending_jobs": 1}) as server, RawClient(server.address) as raw:
        gate.close()
        raw.send(job(0, "spin"))
        assert gate.reached.wait(60)
        server.service.timeout = 0.01
        raw.send(job(1, "spin", timeout=0.05))
        answer = raw.receive()
        gate.open()
    assert (answer["id"], answer["error"]["type"]) == (1, "JobTimeoutError")


def test_a_socket_file_is_private_and_replaces_only_a_stale_one():
    with short_folder() as folder:
        path = Path(folder, "s")
        address = Address(str(path))
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(str(path))
        with listening(address, has_token=False):
            made = path.stat()
            assert stat.S_IMODE(made.st_mode) == 0o600
            with pytest.raises(clspool.ServerError, match="another server"), listening(address, has_token=False):
                pass
            assert os.path.samestat(path.stat(), made)
        assert not path.exists()
        path.write_text("notes")
        with pytest.raises(clspool.ServerError, match="not a socket"), listening(address, has_token=False):
            pass
        assert path.read_text() == "notes"


def test_a_server_that_ends_leaves_its_successors_file():
    with short_folder() as folder, listening(address := Address(f"{folder}/s"), has_token=False) as old:
        old.close()
        with listening(address, has_token=False):
            old.close()
            assert Path(address.place).exists()


def test_an_address_beyond_loopback_needs_a_token():
    with pytest.raises(clspool.ServerError, match="--token-file"), listening(Address("0.0.0.0", 0), has_token=False):
        pass
    with listening(Address("localhost", 0), has_token=False) as listener:
        assert listener.getsockname()[0] in ("127.0.0.1", "::1")


@pytest.mark.parametrize("last", [b"", framed(b"\xc1")], ids=["leaves", "malformed"])
def test_a_connections_memory_is_freed_when_it_ends_and_not_by_the_collector(server, client, last, monkeypatch):
    monkeypatch.setattr("clspool.engine.server.frame_memory._MOST_POOLED", 0)  # tracemalloc does not see the pool
    client.run("increment", LARGE)
    gc.disable()
    tracemalloc.start()
    try:
        with RawClient(server.address) as raw:
            raw.send(*(job(number, "increment", LARGE) for number in range(3)))
            raw.socket.sendall(last or framed(job(9, "increment", LARGE))[:-1])
        wait_until(lambda: server.service.connections == 1 and not server.statistics().jobs_running)
        for _ in range(8):  # each lane keeps its latest batch
            client.run("increment", LARGE[:100_000])
        snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/server/frame_memory.py")])
        assert sum(trace.size for trace in snapshot.traces) < LARGE.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()
