"""Seeded NumPy programs whose steps move, join and reduce elements. They compute on integers, so they are exact."""

import math

import numpy as np


def _sliced(x, rng):
    def one(size):
        step, (low, high) = int(rng.choice([1, 1, 2, 3, -1, -2])), rng.integers(0, size // 4 + 1, 2).tolist()
        return slice(low, size - high, step) if step > 0 else slice(size - 1 - high, low - 1 if low else None, step)

    return x[tuple(map(one, x.shape))]


def _reshaped(x, rng):
    shape, size = [], math.prod(x.shape)
    for _ in range(rng.integers(3)):
        shape.append(int(rng.choice([each for each in range(1, 13) if size % each == 0])))
        size //= shape[-1]
    shape.insert(rng.integers(len(shape) + 1), size)
    return x.reshape(shape)


def _assigned(x, rng):
    y, step = x.copy(), int(rng.integers(1, 4))
    y[..., 1::step] = x[..., :-1:step] * 3
    return y


def _axis(x, rng):
    return int(rng.integers(x.ndim))


def _reduced(x, rng, keepdims=False):
    function = [np.sum, np.min, np.max, np.argmin, np.argmax, np.prod][rng.integers(6)]
    return function(x, axis=[None, _axis(x, rng)][rng.integers(2)], keepdims=keepdims).astype(x.dtype)


def _padded(x, rng):
    mode = str(rng.choice(["constant", "edge", "reflect", "symmetric", "wrap"]))
    return np.pad(x, rng.integers(0, 9, (x.ndim, 2)).tolist(), mode)


STEPS = [
    _sliced,
    _reshaped,
    _assigned,
    _padded,
    lambda x, rng: x.transpose(rng.permutation(x.ndim).tolist()),
    lambda x, rng: x * 3 + np.flip(x, _axis(x, rng)),
    lambda x, rng: x - np.roll(x, int(rng.integers(-99, 99)), _axis(x, rng)),
    lambda x, rng: np.concatenate([x, x[..., :5] + 1, x], -1),
    lambda x, rng: np.repeat(x, 2, _axis(x, rng)),
    lambda x, rng: np.tile(x, 2),
    lambda x, rng: x + rng.integers(9, size=x.shape[_axis(x, rng) :], dtype=x.dtype),
    lambda x, rng: np.asarray(rng.integers(99, size=7, dtype=x.dtype), like=x)[x % 7],
    lambda x, rng: x - _reduced(x, rng, keepdims=True),
    lambda x, rng: x - _reduced(x, rng, keepdims=True),
]


def random_program(seed, elements):
    """The function, and an input of about that many elements."""

    def program(x):
        rng, values = np.random.default_rng(seed), [x]
        for _ in range(rng.integers(1, 5)):
            values.append(STEPS[rng.integers(len(STEPS))](values[-1], rng))
        return values[-1], _reduced(values[rng.integers(len(values))], rng)

    rng = np.random.default_rng([seed, 1])
    shape = np.ceil(elements ** rng.dirichlet([3] * rng.integers(1, 4))).astype(int)
    return program, rng.integers(-50, 50, shape, dtype=np.int32)
