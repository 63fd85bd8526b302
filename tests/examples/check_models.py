"""Needs torch and downloads, so only .ci/check-models runs it."""

from pathlib import Path

import numpy as np
import pytest
import skimage
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import clspool
from benchmarks import torch_networks
from benchmarks.models import relative_error
from clspool import kernels as k
from examples import classify as example
from tests.kernels.operators.onnx.support import quantised, reference

NAMES = ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg"]
PHOTOGRAPHS = [Path(skimage.data_dir, name) for name in NAMES]
CATS, ESPRESSO = range(281, 286), 967
WEIGHTS = {"ResNet50": "timm/resnet50.a1_in1k", "MobileNetV2": "timm/mobilenetv2_100.ra_in1k"}


@pytest.fixture(scope="module")
def engine():
    with clspool.open_blocking(clspool.devices()[0]) as engine:
        yield engine


@pytest.fixture(scope="module")
def images(engine):
    return [each.unwrap() for each in engine.map(k.pipeline(example.prepared), PHOTOGRAPHS, load=clspool.read)]


@pytest.fixture(scope="module", params=WEIGHTS)
def model(request, tmp_path_factory):
    network, path = getattr(torch_networks, request.param)(), tmp_path_factory.mktemp("model") / "model.onnx"
    network.load_state_dict(load_file(hf_hub_download(WEIGHTS[request.param], "model.safetensors")))
    path.write_bytes(torch_networks.exported(network, torch.zeros(1, 3, 224, 224)))
    return path


def outputs_of(engine, model, jobs):
    """Ours and onnxruntime's."""
    ours = [each.unwrap().ravel() for each in engine.map(k.load_onnx(model), jobs)]
    return np.concatenate(ours), np.concatenate([each[0].ravel() for each in reference(model, *jobs)])


def test_the_logits_are_onnxruntimes(engine, model, images):
    error = relative_error(*outputs_of(engine, model, [(image,) for image in images]))
    print(f"relative error: {error:.1e}")
    assert error < 1e-4


def test_it_knows_a_cat_and_a_coffee(model, capsys):
    example.main(model, *PHOTOGRAPHS[2:4])
    cat, coffee = (int(line.split()[-2]) for line in capsys.readouterr().out.splitlines())
    assert cat in CATS
    assert coffee == ESPRESSO


def assert_as_near_as_quantising_leaves_them(ours, theirs, exact):
    """A value that rounds the other way changes later ones, so two runtimes agree only as either does with floats."""
    apart, our_error, their_error = (
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in ((ours, theirs), (ours, exact), (theirs, exact))
    )
    print(f"from onnxruntime: {apart:.1e}; from the float model: ours {our_error:.1e}, onnxruntime's {their_error:.1e}")
    assert apart < their_error
    assert our_error < 1.1 * their_error


def test_a_quantised_cnn(engine, model, images, tmp_path):
    jobs = [(image,) for image in images]
    ours, theirs = outputs_of(engine, quantised(model, jobs, tmp_path, per_channel=True), jobs)
    assert_as_near_as_quantising_leaves_them(ours, theirs, np.ravel(reference(model, *jobs)))


def test_minilm_in_floats_and_quantised(engine):
    random, jobs = np.random.default_rng(0), []
    for batch, length in (1, 7), (1, 8), (1, 128), (3, 40):
        words = random.integers(1000, 20000, (batch, length))
        jobs.append((words, (np.arange(length) < random.integers(3, length, (batch, 1))).astype(np.int64), 0 * words))
    floats, bytes_ = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx") for name in ("model", "model_quantized")
    )
    ours, exact = outputs_of(engine, floats, jobs)
    print(f"relative error: {relative_error(ours, exact):.1e}")
    assert relative_error(ours, exact) < 1e-4
    assert_as_near_as_quantising_leaves_them(*outputs_of(engine, bytes_, jobs), exact)
