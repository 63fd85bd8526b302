"""A quantised classifier of handwritten digits behind `clspool serve`. Needs scikit-learn.

Each client sends one request at a time, and the server gathers those of different clients into batches.
"""

import contextlib
import subprocess
import sys
import time

import numpy as np
import trio
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import clspool
from clspool import kernels as k

PIXELS = k.Quantization(1 / 16)  # the images hold 0 to 16, and the network was trained on 0 to 1


def train():
    """The float model, its training inputs, and the test images with their labels."""
    images, labels = load_digits(return_X_y=True)
    known, unseen, known_labels, unseen_labels = train_test_split(images, labels, random_state=0)
    model = MLPClassifier([64], learning_rate_init=0.01, random_state=0).fit(known / 16, known_labels)
    return model, known / 16, unseen.astype(np.uint8), unseen_labels


def covering(values):
    """The uint8 quantisation of the range of `values` and zero."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = (high - low) / 255
    return k.Quantization(scale, round(-low / scale))


def quantise(model, samples):
    """The model as a pipeline from 64 pixels to 10 scores. `samples` give the range of each layer."""
    layers, inputs = [], PIXELS
    for weights, bias in zip(model.coefs_, model.intercepts_, strict=True):
        hidden = weights is not model.coefs_[-1]
        samples = np.maximum(samples @ weights + bias, 0 if hidden else -np.inf)
        stored, outputs = covering(weights), covering(samples)
        weights = np.clip(np.rint(weights / stored.scale) + stored.zero_point, 0, 255).astype(np.uint8)
        bias = np.rint(bias / (inputs.scale * stored.scale)).astype(np.int32)
        layers.append((k.QuantizedMatMul(inputs, stored, outputs, relu=hidden), weights, bias))
        inputs = outputs

    @k.pipeline
    def scores(pixels):
        x = pixels.reshape(1, 64)
        for layer, weights, bias in layers:
            x = layer(x, weights, bias)
        return x.reshape(10)

    return scores


def classifier():
    """What the server loads."""
    model, samples, _, _ = train()
    return quantise(model, samples)


@contextlib.contextmanager
def server():
    """Gives the address, which is the last word of the line that says it is ready."""
    command = [
        sys.executable,
        "-m",
        "clspool",
        "serve",
        f"digits={__file__}:classifier",
        "--listen",
        "tcp://127.0.0.1:0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


async def classify_all(address, images, clients):
    """The digit in each image, the seconds that each request took, and the launches for a request."""
    digits, latencies = np.zeros(len(images), int), []

    async def client(indices):
        async with clspool.open_connection(address) as connection:
            for index in indices:
                start = time.perf_counter()
                digits[index] = (await connection.run("digits", images[index])).argmax()
                latencies.append(time.perf_counter() - start)

    async with clspool.open_connection(address) as observer:
        before = await observer.statistics()
        async with trio.open_nursery() as nursery:
            for first in range(clients):
                nursery.start_soon(client, range(first, len(images), clients))
        launches = (await observer.statistics()).launches - before.launches
    return digits, latencies, launches / len(images)


async def main(address):
    model, _, images, labels = train()
    digits, _, _ = await classify_all(address, images, clients=64)
    print(f"accuracy: {np.mean(digits == labels):.1%} in uint8, {model.score(images / 16, labels):.1%} in float")

    requests = np.tile(images, (10, 1))
    for clients in (1, 64):
        start = time.perf_counter()
        _, latencies, launches = await classify_all(address, requests, clients)
        rate = len(requests) / (time.perf_counter() - start)
        median, slowest = np.percentile(latencies, [50, 99]) * 1e3
        print(
            f"{clients:2} clients: {rate:,.0f} requests/s, median {median:.2f} ms, "
            f"99th percentile {slowest:.2f} ms, {launches:.2f} launches a request"
        )


if __name__ == "__main__":
    with server() as address:
        trio.run(main, address)
