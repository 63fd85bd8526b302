"""`clspool serve` as a process: its arguments, its signals and its death."""

import itertools
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import clspool
from clspool.commands import serving
from clspool.commands.folder_run.errors import UsageError
from tests.engine.blocking_kernels import ints
from tests.engine.server.support import serve_command, server_process, short_folder, wait_until
from tests.kernels.harness import assert_same, run

OPERATORS = "tests.engine.server.operators"


@pytest.fixture
def path():
    with short_folder() as folder:
        yield Path(folder, "s")


def in_hand(client):
    now = client.statistics()
    return now.jobs_waiting + now.jobs_running + now.jobs_done


def test_it_serves_what_run_takes_and_sigterm_finishes_accepted_jobs(path):
    from scipy import ndimage

    path.with_name("token").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    words = "edges", f"busy={OPERATORS}:spin", "blur=uniform_filter", "--set", "blur.size=3"
    addresses = "--listen", f"unix:{path}", "--listen", "tcp://127.0.0.1:0", "--token-file", path.with_name("token")
    image = np.random.default_rng(0).integers(0, 255, (20, 30), np.uint8)
    with (
        server_process(*words, *addresses) as server,
        clspool.connect(server.ready.split()[-1], token="sesame") as client,
    ):
        assert server.ready.startswith(f"ready: edges, busy, blur on unix:{path} tcp://127.0.0.1:")
        assert np.array_equal(client.run("blur", image), ndimage.uniform_filter(image, 3))
        assert client.run("busy", ints(1)) == 1  # first, since a compiler that a signal meets writes to stderr
        futures = [client.submit("busy", ints(20)) for _ in range(20)]
        wait_until(lambda: in_hand(client) == 22)
        server.send_signal(signal.SIGTERM)
        assert [future.result()[0] for future in futures] == [20] * 20
        assert server.communicate(timeout=60) == ("", "")
        assert server.returncode == 0
        assert not path.exists()


def test_sigterm_before_it_is_ready_ends_it_cleanly(path):
    script = "import clspool.commands.serving as s, signal, trio\n"
    script += "async def prepare(*_): signal.raise_signal(signal.SIGTERM); await trio.sleep(0.1)\n"
    path.with_name("ops.py").write_text(script + "s._prepare = prepare\nfrom clspool.kernels import Add")
    command = serve_command(f"{path.with_name('ops.py')}:Add", "--listen", f"unix:{path}")
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr, path.exists()) == (0, "", False)


def test_served_edges_can_be_told_of_channels():
    (edges,) = serving.load_operators(["edges"], ["channels_last=true"]).values()
    image = np.random.default_rng(0).integers(0, 255, (9, 8, 3), np.uint8)
    grey = serving.load_operators(["edges"], [])["edges"]
    assert_same(run(edges, image)[0][..., 1], run(grey, image[..., 1])[0])


def test_a_dead_server_fails_each_job_and_a_new_one_takes_its_place(path):
    arguments = f"{OPERATORS}:increment", f"{OPERATORS}:slow_to_trace", "--listen", f"unix:{path}"
    with server_process(*arguments) as server:
        client = clspool.connect(f"unix:{path}")
        results = client.map("increment", itertools.repeat(ints(1)))
        assert next(results).unwrap() == 2
        server.send_signal(signal.SIGSTOP)
        with pytest.raises(clspool.JobTimeoutError):
            client.run("increment", ints(1), timeout=0.01)
        futures = [client.submit("slow_to_trace", ints(1)) for _ in range(5)]
    assert all(isinstance(future.exception(60), clspool.ServerError) for future in futures)
    with pytest.raises(clspool.ServerError, match="has ended"):
        for result in results:
            assert isinstance(result.error, clspool.ServerError) or result.unwrap() == 2
    with pytest.raises(clspool.ServerError, match="cannot connect"):
        client.run("increment", ints(1))
    with server_process(*arguments), client:
        second = subprocess.run(serve_command("edges", "--listen", f"unix:{path}"), capture_output=True, text=True)
        assert (second.returncode, second.stdout) == (2, "")
        assert "another server is listening" in second.stderr
        assert client.run("increment", ints(1)) == client.submit("increment", ints(1)).result() == 2


@pytest.mark.slow
def test_a_crashing_or_late_job_fails_alone(path):
    operators = f"{OPERATORS}:poke", f"{OPERATORS}:spin", "--listen", f"unix:{path}", "--timeout", 5
    with server_process(*operators, device="cpu"), clspool.connect(f"unix:{path}") as client:
        with pytest.raises(clspool.DeviceError):
            client.run("poke", ints(-1))
        with pytest.raises(clspool.JobTimeoutError, match="5 s"):
            client.run("spin", ints(10**9), timeout=999)
        assert client.run("poke", ints(3)) == 3


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "say where to serve"),
        (["--listen", "7000"], "--listen is '7000'; it must be like unix:"),
        (["--http", "8000"], "--http is '8000'"),
        (["--listen", "unix:/nowhere/s"], "cannot listen on unix:/nowhere/s: No such file"),
        (["--listen", "unix:s", "--token-file", "/nowhere"], "cannot read the token file"),
        (["--listen", "unix:s", "--max-frame", "5GiB"], "--max-frame must be from"),
        (["--listen", "tcp://0.0.0.0:0"], "needs --token-file"),
    ],
)
def test_a_wrong_call_is_refused(arguments, words):
    ended = subprocess.run(serve_command("edges", *arguments), capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert words in ended.stderr


def test_operators_are_named_after_their_sources():
    loaded = serving.load_operators(["edges", f"{OPERATORS}:table", "v1.2=Pool2d"], ["v1.2.size=3"])
    assert list(loaded) == ["edges", "table", "v1.2"]
    assert loaded["v1.2"] == clspool.kernels.Pool2d(size=3)


@pytest.mark.parametrize(
    ("words", "settings", "message"),
    [
        (["edges", "edges"], [], "two operators are named edges"),
        (["a b=edges"], [], "cannot name an operator"),
        (["edges", "Add"], ["relu=true"], "must be NAME.KEY=VALUE"),
        (["edgse"], [], "did you mean edges"),
    ],
)
def test_wrong_operators_are_refused(words, settings, message):
    with pytest.raises(UsageError, match=message):
        serving.load_operators(words, settings)


@pytest.mark.parametrize("data", [b"", b" \n", b"sesame\nsesame", "sesame".encode("utf-16"), "sesame€".encode()])
def test_an_unusable_token_is_refused_without_being_shown(tmp_path, data):
    (tmp_path / "token").write_bytes(data)
    with pytest.raises(UsageError, match="the token file") as raised:
        serving.read_token(tmp_path / "token")
    assert "sesame" not in str(raised.value)
