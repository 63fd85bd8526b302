"""A web app whose worker processes share one device. It answers a POST of a picture with a PNG of its edges.

clspool serve edges --listen unix:clspool.sock &
gunicorn --workers 8 examples.web_app:app
curl --data-binary @cat.jpg -o edges.png 127.0.0.1:8000
"""

import io
import os

import numpy as np
from PIL import Image

import clspool

# It loads no driver, and each forked worker gets a connection of its own, so this suits --preload too.
engine = clspool.connect(os.environ.get("CLSPOOL_ADDRESS", "unix:clspool.sock"))


def edges_of(upload):
    grey = np.asarray(Image.open(io.BytesIO(upload)).convert("L"))
    magnitude, _ = engine.run("edges", grey, timeout=30)
    Image.fromarray(magnitude.clip(0, 255).astype(np.uint8)).save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def app(environ, start_response):
    try:
        status, kind, body = "200 OK", "image/png", edges_of(environ["wsgi.input"].read())
    except (OSError, clspool.InvalidJobError) as error:
        status, kind, body = "400 Bad Request", "text/plain", str(error).encode()
    except clspool.Error as error:  # such as while the server restarts
        status, kind, body = "503 Service Unavailable", "text/plain", str(error).encode()
    start_response(status, [("Content-Type", kind)])
    return [body]
