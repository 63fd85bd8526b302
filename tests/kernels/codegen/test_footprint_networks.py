import numpy as np
import pytest

from clspool.kernels.codegen.footprint_networks import Step, selection_network


@pytest.mark.parametrize("rows", [1, 2, 4, 8])
def test_a_network_selects_any_rank_of_any_footprint(rows):
    rng = np.random.default_rng(rows)
    for _ in range(40):
        footprint = rng.random(rng.integers(1, [3, 7, 6])) < rng.choice([0.5, 0.9, 1])
        footprint.flat[rng.integers(footprint.size)] = True
        cells, rank = tuple(map(tuple, np.argwhere(footprint).tolist())), int(rng.integers(footprint.sum()))
        network, tiles, values = selection_network(cells, rank, rows), rng.random((2, 6 + rows, 5, 200)), {}
        for number, value in network.values.items():
            if isinstance(value, Step):
                function = {"LESSER": np.minimum, "GREATER": np.maximum}[value.function]
                values[number] = function(values[value.first], values[value.second])
            else:
                values[number] = tiles[value]
        expected = [np.sort([tiles[z, y + row, x] for z, y, x in cells], axis=0)[rank] for row in range(rows)]
        np.testing.assert_array_equal([values[number] for number in network.results], expected)


def test_neighbouring_windows_share_most_of_their_steps():
    alone, together = (len(selection_network(tuple(np.ndindex(1, 5, 5)), 12, rows).values) for rows in (1, 8))
    assert together < 3 * alone
