"""Masks and structures for the tests of what follows connected components."""

import numpy as np

# Around the 32 elements of a word, and long enough for several strips.
SIDES = {
    1: [1, 2, 31, 32, 33, 200_003],
    2: [1, 2, 3, 31, 32, 33, 64, 100, 517],
    3: [1, 2, 3, 7, 32, 33, 70],
    4: [1, 3, 9, 33],
}


def random_mask(rng, ndim):
    return rng.random(rng.choice(SIDES[ndim], ndim)) < rng.choice([0, 0.1, 0.3, 0.5, 0.6, 0.9, 1])


def random_structure(rng, ndim):
    """Symmetric about its centre, which it may lack."""
    half = rng.random([3] * ndim) < rng.random() ** ndim
    return half | np.flip(half)


def spiral(side):
    mask = np.zeros((side, side), bool)
    for low in range(0, side // 2, 2):
        high = side - 1 - low
        mask[low, max(low - 2, 0) : high] = mask[low:high, high] = True
        mask[high, low : high + 1] = mask[low + 2 : high, low] = True
    return mask


def hard_masks(side):
    """Long paths, the most components, one component, the percolation threshold, and teeth that join late."""
    rows, columns = np.indices((side, side))
    noise = np.random.default_rng(0).random((side, side)) < 0.593
    comb = (columns % 2 == 0) | (rows == side - 1)
    return [spiral(side), ~spiral(side), (rows + columns) % 2 == 0, rows >= 0, noise, comb, comb.T, comb[::-1]]
