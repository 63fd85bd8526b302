import numpy as np
import pytest

pytest.importorskip("sklearn")

from examples import digits_server as example


@pytest.mark.slow
async def test_many_clients_get_the_float_models_accuracy_in_batches():
    model, _, images, labels = example.train()
    with example.server() as address:
        digits, _, gathered = await example.classify_all(address, images, clients=64)
        alone, _, of_a_lone_request = await example.classify_all(address, images[:100], clients=1)
    accuracy = model.score(images / 16, labels)
    assert accuracy > 0.95
    assert np.mean(digits == labels) >= accuracy - 0.01
    assert np.array_equal(alone, digits[:100])
    assert gathered < of_a_lone_request / 2
