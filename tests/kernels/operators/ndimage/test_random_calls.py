"""Every filter against SciPy with random arguments: many calls by their graphs on the host, and some on the driver."""

import itertools

import pytest

from clspool import InvalidJobError
from tests.kernels.operators.ndimage.random_calls import BINARY, SELECTIONS, SUMS, on_device, on_host, random_call


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 80), marks=pytest.mark.slow)], ids=["few", "many"])
@pytest.mark.parametrize("name", [*SUMS, *SELECTIONS, *BINARY])
def test_a_graph_gives_what_scipy_gives_or_is_refused_as_there(name, seeds):
    for seed in seeds:
        call = random_call(name, seed)
        try:
            if call.expected() is None:
                with pytest.raises(InvalidJobError, match=f"^{name}"):
                    on_host(call.function, call.input)
            else:
                call.assert_like_scipy(on_host(call.function, call.input))
        except BaseException as error:
            error.add_note(f"with the seed {seed}: {call}")
            raise


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "name",
    [
        *("gaussian_filter1d", "correlate", "convolve", "uniform_filter", "sobel", "gaussian_gradient_magnitude"),
        *("minimum_filter", "percentile_filter", "grey_dilation", "white_tophat", "binary_closing"),
        *("binary_hit_or_miss", "median_filter"),
    ],
)
def test_the_kernels_give_what_scipy_gives(name):
    calls = (random_call(name, seed) for seed in itertools.count(100))
    call = next(each for each in calls if each.input.size > 20 and each.input.ndim < 4 and each.expected() is not None)
    call.assert_like_scipy(on_device(call.function, call.input))
