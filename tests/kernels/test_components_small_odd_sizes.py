"""The kernels of labels, propagation and distances, on odd sizes that are small enough to run under Oclgrind."""

import numpy as np
import pytest
import scipy.ndimage

from clspool.kernels.operators.ndimage import components, nearest_background
from clspool.kernels.operators.ndimage.components import Connectivity, Label, Propagate
from clspool.kernels.operators.ndimage.nearest_background import NearestBackground
from tests.kernels.harness import assert_same, run_batch

pytestmark = pytest.mark.parametrize("kind", ["cpu", "gpu"])


@pytest.fixture(autouse=True)
def short_strips(monkeypatch):
    monkeypatch.setattr(components, "_CPU_STRIP", 2)
    monkeypatch.setattr(components, "_CPU_BORDERS", 1)
    monkeypatch.setattr(nearest_background, "_CPU_CHUNK", 8)
    monkeypatch.setattr(nearest_background, "_CPU_LANES", 16)


def run_each(op, stack, kind):
    """One batch, with a job for each row of the stack. Small work-groups make small sizes span several."""
    return run_batch(op, [(x,) for x in stack], kind=kind, max_local_size=4, compute_units=2)


@pytest.mark.parametrize("shape", [(1,), (131,), (1, 1), (37, 3), (19, 45), (3, 64), (5, 7, 11), (3, 3, 4, 5)])
def test_components(shape, kind):
    rng = np.random.default_rng(shape)
    for rank in {1, len(shape)}:
        structure = scipy.ndimage.generate_binary_structure(len(shape), rank)
        masks, seeds = rng.random((2, *shape)) < 0.6 / rank, rng.random((2, *shape)) < 0.05
        labelled = run_each(Label(Connectivity.of(structure)), masks, kind)
        reached = run_each(Propagate(Connectivity.of(structure), np.dtype(bool)), np.uint8(masks + 2 * seeds), kind)
        for mask, own_seeds, own_labels, own_reached in zip(masks, seeds, labelled, reached, strict=True):
            labels, count = scipy.ndimage.label(mask, structure)
            assert_same(own_labels, (labels, np.int64(count)))
            assert_same(own_reached, mask & np.isin(labels, labels[own_seeds]))


@pytest.mark.parametrize("shape", [(1,), (53,), (1, 1), (35, 19), (3, 9, 11)])
def test_nearest_background(shape, kind):
    masks = np.random.default_rng(shape).random((3, *shape)) > 0.04
    masks[0].flat[0] = masks[1].flat[-1] = False
    masks[2] = True
    for with_indices in False, True:
        op = NearestBackground(tuple(range(len(shape))), (0.3,) * len(shape), with_indices)
        *others, without_zeros = run_each(op, masks, kind)
        assert np.isinf(without_zeros[0]).all()
        for mask, outputs in zip(masks, others, strict=False):
            distances, indices = scipy.ndimage.distance_transform_edt(mask, 0.3, return_indices=True)
            wanted = distances, np.int32(np.ravel_multi_index(indices, shape))
            assert_same((np.sqrt(outputs[0]), *outputs[1:]), wanted[: len(outputs)])
