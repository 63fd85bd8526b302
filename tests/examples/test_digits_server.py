import numpy as np
import pytest
import trio

import clspool

pytest.importorskip("sklearn")

from examples import digits_server as example


@pytest.fixture(scope="module")
def trained():
    return example.train()


async def test_many_clients_get_the_float_models_accuracy_in_batches(trained):
    model, samples, images, labels = trained
    async with clspool.open_engine() as engine, trio.open_nursery() as nursery:
        port = await nursery.start(example.serve, engine, example.quantise(model, samples))
        digits, _ = await example.classify_all(port, images, clients=64)
        gathered = engine.statistics().launches
        alone, _ = await example.classify_all(port, images[:100], clients=1)
        launches_of_a_lone_request = (engine.statistics().launches - gathered) / 100
        nursery.cancel_scope.cancel()
    accuracy = model.score(images / 16, labels)
    assert accuracy > 0.95
    assert np.mean(digits == labels) >= accuracy - 0.01
    assert np.array_equal(alone, digits[:100])
    assert gathered / len(images) < launches_of_a_lone_request / 2


async def test_a_bad_request_gets_an_error_and_the_server_goes_on(trained):
    model, samples, images, labels = trained
    async with clspool.open_engine() as engine, trio.open_nursery() as nursery:
        port = await nursery.start(example.serve, engine, example.quantise(model, samples))
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
            await stream.send_all((example.LARGEST_FRAME + 1).to_bytes(4))
            assert await stream.receive_some() == b""
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
            with pytest.raises(clspool.InvalidJobError):
                await example.classify(stream, images[0][:63])
            await example.send_frame(stream, b"no tensor")
            assert isinstance(clspool.Result.unpack(await example.receive_frame(stream)).error, clspool.FormatError)
            assert await example.classify(stream, images[0]) == labels[0]
        nursery.cancel_scope.cancel()
