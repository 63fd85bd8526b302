"""A quantised classifier of handwritten digits behind a trio server on loopback.

The server runs each request by itself, and the engine gathers those of different clients into batches.
Needs scikit-learn.
"""

import time

import numpy as np
import trio
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import clspool
from clspool import kernels as k

LARGEST_FRAME = 1 << 16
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
    def classifier(pixels):
        x = pixels.reshape(1, 64)
        for layer, weights, bias in layers:
            x = layer(x, weights, bias)
        return x.reshape(10)

    return classifier


async def send_frame(stream, frame):
    await stream.send_all(len(frame).to_bytes(4) + frame)


async def receive_frame(stream):
    size = int.from_bytes(await receive_exactly(stream, 4))
    if size > LARGEST_FRAME:
        raise trio.BrokenResourceError(f"a frame of {size} bytes is too long")
    return await receive_exactly(stream, size)


async def receive_exactly(stream, size):
    data = b""
    while len(data) < size:
        if not (part := await stream.receive_some(size - len(data))):
            raise trio.BrokenResourceError("the peer has left")
        data += part
    return data


async def serve(engine, classifier, *, task_status):
    """A request is a msgpack tensor, and its reply a msgpack result. Starts with the port."""

    async def answer(stream):
        try:
            while True:
                request = await receive_frame(stream)
                try:
                    result = clspool.Result(None, (await engine.run(classifier, clspool.unpack(request)),))
                except clspool.Error as error:
                    result = clspool.Result(None, error=error)
                await send_frame(stream, result.pack())
        except trio.BrokenResourceError:
            return

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    task_status.started(listeners[0].socket.getsockname()[1])
    await trio.serve_listeners(answer, listeners)


async def classify(stream, image):
    await send_frame(stream, clspool.pack(image))
    return clspool.Result.unpack(await receive_frame(stream)).unwrap().argmax()


async def classify_all(port, images, clients):
    """The digit in each image, and the seconds that each request took."""
    digits, latencies = np.zeros(len(images), int), []

    async def client(indices):
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
            for index in indices:
                start = time.perf_counter()
                digits[index] = await classify(stream, images[index])
                latencies.append(time.perf_counter() - start)

    async with trio.open_nursery() as nursery:
        for first in range(clients):
            nursery.start_soon(client, range(first, len(images), clients))
    return digits, latencies


async def main():
    model, samples, images, labels = train()
    async with clspool.open_engine() as engine, trio.open_nursery() as nursery:
        port = await nursery.start(serve, engine, quantise(model, samples))
        digits, _ = await classify_all(port, images, clients=64)
        print(f"accuracy: {np.mean(digits == labels):.1%} in uint8, {model.score(images / 16, labels):.1%} in float")

        requests = np.tile(images, (10, 1))
        for clients in (1, 64):
            launches, start = engine.statistics().launches, time.perf_counter()
            _, latencies = await classify_all(port, requests, clients)
            rate = len(requests) / (time.perf_counter() - start)
            median, slowest = np.percentile(latencies, [50, 99]) * 1e3
            launches = (engine.statistics().launches - launches) / len(requests)
            print(
                f"{clients:2} clients: {rate:,.0f} requests/s, median {median:.2f} ms, "
                f"99th percentile {slowest:.2f} ms, {launches:.2f} launches a request"
            )
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
