import http.client
import io
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import clspool
from tests.engine.server.support import ROOT, server_process, short_folder

pytest.importorskip("gunicorn")


def post(port, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("POST", "/", body)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@pytest.mark.slow
def test_forked_workers_share_one_server(photographs):
    with (
        short_folder() as folder,
        server_process("edges", "--listen", address := f"unix:{folder}/s") as server,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        port, descriptor = listener.getsockname()[1], listener.fileno()
        options = f"--workers 3 --preload --bind fd://{descriptor} examples.web_app:app".split()
        environment = os.environ | {"CLSPOOL_ADDRESS": address, "HOME": folder}
        command = [sys.executable, "-m", "gunicorn", *options]
        with subprocess.Popen(command, cwd=ROOT, env=environment, pass_fds=[descriptor]) as web:

            def edges(image):
                Image.fromarray(image).save(upload := io.BytesIO(), "PNG")
                return np.asarray(Image.open(io.BytesIO(post(port, upload.getvalue())[1])))

            try:
                with ThreadPoolExecutor(6) as pool, clspool.connect(address) as client:
                    for image, answer in zip(photographs * 3, pool.map(edges, photographs * 3), strict=True):
                        assert np.array_equal(answer, client.run("edges", image)[0].clip(0, 255))
                assert post(port, b"no picture")[0] == 400
                server.kill()
                server.wait()
                Image.new("L", (9, 9)).save(upload := io.BytesIO(), "PNG")
                assert post(port, upload.getvalue())[0] == 503
            finally:
                web.terminate()
