"""Many clients of one `clspool serve`, some of which are killed, stall or send broken frames.

It checks every result, and prints the server's memory and descriptors as it goes.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import socket
import time
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

import clspool
from benchmarks.serving import server

_FORK = multiprocessing.get_context("fork")  # this process loads no driver, and its children share its memory
_ROLES = ["run"] * 5 + ["map"] * 2 + ["submit"] * 2 + ["broken"]


def job(rng: random.Random) -> np.ndarray:
    """Its first element tells it from any other."""
    return np.arange(int(2 ** rng.uniform(0, 16)), dtype=np.int32) + rng.getrandbits(30)


def use(role: str, client: clspool.Client, rng: random.Random) -> int:
    """How many results were checked."""
    jobs = [job(rng) for _ in range(1 if role == "run" else 20)]
    if role == "run":
        outputs = [client.run("increment", jobs[0], priority=rng.randrange(2))]
    elif role == "map":
        results = sorted(client.map("increment", jobs, ordered=False), key=lambda result: result.id)
        outputs = [result.unwrap() for result in results]
    else:
        futures = [client.submit("increment", each) for each in jobs]
        kept = [number for number, future in enumerate(futures) if number % 4 or not future.cancel()]
        jobs, outputs = [jobs[number] for number in kept], [futures[number].result() for number in kept]
    assert all(np.array_equal(output, each + 1) for each, output in zip(jobs, outputs, strict=True))
    return len(jobs)


def send_broken_frames(address: str, rng: random.Random) -> None:
    def framed(data: bytes) -> bytes:
        return len(data).to_bytes(4) + data

    head = msgpack.packb({"id": 0, "op": "increment", "inputs": [None]})[:-1]
    data = bytearray(framed(msgpack.packb({"version": 1})) + framed(head + clspool.pack(job(rng))))
    for _ in range(rng.randrange(3)):
        data[rng.randrange(min(len(data), 120))] = rng.getrandbits(8)
    with socket.socket(socket.AF_UNIX) as raw, contextlib.suppress(ConnectionError):
        raw.connect(address.removeprefix("unix:"))
        raw.sendall(data[: rng.choice([len(data), rng.randrange(len(data))])])
        time.sleep(rng.expovariate(2))


def client_main(address: str, seed: int, slot: int, checked: Any) -> None:
    rng, role = random.Random(seed), _ROLES[slot % len(_ROLES)]
    while role == "broken":
        send_broken_frames(address, rng)
    with clspool.connect(address) as client:
        while True:
            checked[slot] += use(role, client, rng)
            time.sleep(rng.expovariate(10))


def usage(pid: int) -> str:
    resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return f"{resident >> 20} MiB, {len(list(Path(f'/proc/{pid}/fd').iterdir()))} descriptors"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    rng, seeds, checked = random.Random(0), itertools.count(), _FORK.Array("q", arguments.clients, lock=False)

    def start(slot: int) -> Any:
        process = _FORK.Process(target=client_main, args=(address, next(seeds), slot, checked), daemon=True)
        process.start()
        return process

    with server(arguments.device, "benchmarks.serving:increment") as (address, pid):
        print(f"before: {usage(pid)}")
        clients, began, reports, kills = list(map(start, range(arguments.clients))), time.monotonic(), 1, 0
        stopped: dict[int, float] = {}
        try:
            while (now := time.monotonic() - began) < arguments.seconds:
                time.sleep(0.1)
                assert not (codes := {each.exitcode for each in clients} - {None}), f"a client ended with {codes}"
                if (slot := rng.randrange(arguments.clients)) in stopped or rng.random() < 0.5:
                    stopped.pop(slot, None)
                    clients[slot].kill()
                    clients[slot].join()
                    clients[slot], kills = start(slot), kills + 1
                elif _ROLES[slot % len(_ROLES)] != "broken":
                    os.kill(clients[slot].pid, signal.SIGSTOP)
                    stopped[slot] = now + rng.uniform(0, 8)
                for slot in [slot for slot, until in stopped.items() if until < now]:
                    os.kill(clients[slot].pid, signal.SIGCONT)
                    del stopped[slot]
                if now > reports * arguments.seconds / 10:
                    print(f"{now:.0f} s: {sum(checked):,} results checked, {kills} kills, {usage(pid)}", flush=True)
                    reports += 1
            _check_none_is_stuck(clients, checked)
        finally:
            for process in clients:
                process.kill()
                process.join()
        time.sleep(2)
        with clspool.connect(address) as client:
            left = client.statistics()
        print(f"after: {sum(checked):,} checked, {left.jobs_waiting + left.jobs_running} jobs left, {usage(pid)}")


def _check_none_is_stuck(clients: list[Any], checked: Any) -> None:
    """A client whose result was lost would wait for ever."""
    before, deadline = list(checked), time.monotonic() + 60
    for process in clients:
        os.kill(process.pid, signal.SIGCONT)
    while any(count == checked[slot] for slot, count in enumerate(before) if _ROLES[slot % len(_ROLES)] != "broken"):
        assert time.monotonic() < deadline, "a client is stuck"
        time.sleep(0.1)


if __name__ == "__main__":
    main()
