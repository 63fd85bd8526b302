"""Needs torch and a download, so only .ci/check-resnet runs it."""

from pathlib import Path

import numpy as np
import skimage
import torch

import clspool
from benchmarks.resnet import relative_error, torch_resnet18
from examples import resnet18 as example

NAMES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg"]
PHOTOGRAPHS = [Path(skimage.data_dir, name) for name in NAMES]
CATS, ESPRESSO = range(281, 286), 967


def test_the_logits_are_torchs_and_the_weights_stay_on_the_device():
    weights, images = example.download_weights(), np.stack([example.prepare(path) for path in PHOTOGRAPHS])
    network = example.resnet18(weights)
    with clspool.open_blocking(clspool.devices()[0]) as engine:
        logits = np.stack([result.unwrap() for result in engine.map(network, images)])
        before = engine.statistics().bytes_uploaded
        engine.run(network, images[0])
        assert engine.statistics().bytes_uploaded - before < 2 * images[0].nbytes
    error = relative_error(logits, torch_resnet18(weights)(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy())
    print(f"relative error: {error:.1e}")
    assert error < 1e-3


def test_it_knows_a_cat_and_a_coffee(capsys):
    example.main(PHOTOGRAPHS[2:4])
    cat, coffee = (int(line.split()[-2]) for line in capsys.readouterr().out.splitlines())
    assert cat in CATS
    assert coffee == ESPRESSO
