"""An id is checked and copied when its job is sent to a packed channel, so no id can break the stream."""

import numpy as np
import pytest

import clspool
from clspool import Job, Result
from tests.engine.helpers import INCREMENT

ROW = np.zeros(4, np.float32)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


class Unprintable:
    def __repr__(self):
        raise RuntimeError("no text")


async def round_trip(engine, job_id, after_sending=lambda: None):
    async with engine.open_channels(packed=True) as (jobs, results):
        async with jobs:
            await jobs.send(Job(INCREMENT, ROW, id=job_id))
            after_sending()
        (result,) = [Result.unpack(frame) async for frame in results]
    return result


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ({(1, (2, 3)): "tile"}, {(1, (2, 3)): "tile"}),
        ((1, np.int16(2)), [1, 2]),
        ({7: b"\xff", None: 0.5}, {7: b"\xff", None: 0.5}),
        (0, 0),
        ("", ""),
    ],
)
async def test_an_id_comes_back(engine, sent, received):
    result = await round_trip(engine, sent)
    assert (result.id, result.error) == (received, None)


async def test_a_later_change_to_an_id_is_not_seen(engine):
    job_id = {"tiles": [1]}
    result = await round_trip(engine, job_id, lambda: job_id["tiles"].append(object()))
    assert (result.id, result.error) == ({"tiles": [1]}, None)


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("make", [lambda: nested(5000), circular, Unprintable, lambda: 2**64, lambda: "\ud800"])
async def test_an_id_that_msgpack_cannot_carry_fails_its_job(engine, make):
    result = await round_trip(engine, make())
    assert isinstance(result.error, clspool.InvalidJobError)
    assert "is not a msgpack value" in str(result.error)
    assert isinstance(result.id, str)


@pytest.mark.parametrize("depth", [509, 510, 511, 1021, 1022, 1023, 1024])
def test_whatever_is_packed_can_be_unpacked(depth):
    try:
        frame = Result(nested(depth)).pack()
    except clspool.FormatError:
        return
    value, levels = Result.unpack(frame).id, 0
    while value:
        value, levels = value[0], levels + 1
    assert levels == depth
