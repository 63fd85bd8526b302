"""ResNet-18 in float32 beside torch, from images in host memory to logits in host memory.

The weights are random, which changes no time and needs no download.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import clspool
from benchmarks.measure import Row, median_seconds, peer
from examples.resnet18 import resnet18


def random_weights() -> dict[str, np.ndarray]:
    convolutions = [("conv1", "bn1", (64, 3, 7, 7))]
    for layer, (before, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, step in (0, 1), (0, 2), (1, 1), (1, 2):
            name, channels = f"layer{layer}.{block}", before if (block, step) == (0, 1) else width
            convolutions.append((f"{name}.conv{step}", f"{name}.bn{step}", (width, channels, 3, 3)))
        if before != width:
            name = f"layer{layer}.0.downsample"
            convolutions.append((f"{name}.0", f"{name}.1", (width, before, 1, 1)))

    random = np.random.default_rng(0)
    weights = {"fc.weight": random.normal(0, 0.05, (1000, 512)), "fc.bias": random.normal(size=1000)}
    for conv, norm, shape in convolutions:
        weights[f"{conv}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name, mean in ("weight", 1), ("bias", 0), ("running_var", 1), ("running_mean", 0):
            weights[f"{norm}.{name}"] = random.normal(mean, 0.1, shape[0])
    return {name: array.astype(np.float32) for name, array in weights.items()}


def torch_resnet18(weights: dict[str, np.ndarray], place: str = "cpu", *, fused: bool = False) -> Any:
    """A function from a batch in NCHW to its logits. With `fused`, torch folds the normalisations beforehand."""
    import torch
    from torch.nn import functional
    from torch.nn.utils.fusion import fuse_conv_bn_weights

    tensors = {name: torch.tensor(array, device=place) for name, array in weights.items()}

    @functools.cache
    def parameters(conv: str, norm: str) -> tuple[Any, Any, Any]:
        filters = tensors[f"{conv}.weight"]
        mean, variance, scale, shift = (
            tensors[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        if fused:
            return *fuse_conv_bn_weights(filters, None, mean, variance, 1e-5, scale, shift), None
        return filters, None, (mean, variance, scale, shift)

    def convolve(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        filters, bias, moments = parameters(conv, norm)
        x = functional.conv2d(x, filters, bias, stride, padding=filters.shape[-1] // 2)
        return functional.batch_norm(x, *moments) if moments else x

    @torch.no_grad()
    def network(x: Any) -> Any:
        x = functional.max_pool2d(convolve(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for name in (f"layer{layer}.{block}" for layer in range(1, 5) for block in range(2)):
            shrinks = f"{name}.downsample.0.weight" in tensors
            y = convolve(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks).relu_()
            if shrinks:
                x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
            x = convolve(y, f"{name}.conv2", f"{name}.bn2").add_(x).relu_()
        return functional.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"])

    return network


def relative_error(logits: np.ndarray, reference: np.ndarray) -> float:
    """The largest difference in any image, as a share of that image's largest logit."""
    return float((np.abs(logits - reference).max(-1) / np.abs(reference).max(-1)).max())


def rows(device: clspool.Device) -> Iterator[Row]:
    torch = peer("torch")
    on_cpu = device.kind == "cpu"
    if torch is None or not (on_cpu or ("NVIDIA" in device.name and torch.cuda.is_available())):
        return
    place, batch, batches, lone_calls = ("cpu", 8, 2, 31) if on_cpu else ("cuda", 128, 8, 301)
    weights = random_weights()
    images = np.random.default_rng(1).standard_normal((batch, 224, 224, 3), np.float32)
    network, torch_network = resnet18(weights), torch_resnet18(weights, place, fused=True)
    torch.backends.cudnn.benchmark = True

    def their_seconds(count: int, repeats: int, calls: int = 5) -> float:
        """For each image, in the faster layout, from a batch that is already stacked and pinned."""
        nhwc = torch.from_numpy(images[:count]).permute(0, 3, 1, 2)

        def run(x: Any) -> None:
            logits = [torch_network(x.to(place, non_blocking=True)) for _ in range(repeats)]
            torch.cat(logits).cpu()

        layouts = [x if on_cpu else x.pin_memory() for x in (nhwc, nhwc.contiguous())]
        return min(median_seconds(functools.partial(run, x), calls) for x in layouts) / (count * repeats)

    with clspool.open_blocking(device) as engine:
        logits = np.stack([result.unwrap() for result in engine.map(network, images)])
        reference = torch_resnet18(weights)(torch.from_numpy(images[:4]).permute(0, 3, 1, 2))
        assert relative_error(logits[:4], reference.numpy()) < 1e-3
        jobs = list(images) * batches
        stream = median_seconds(lambda: [each.unwrap() for each in engine.map(network, jobs)]) / len(jobs)
        assert relative_error(engine.run(network, images[0]), reference[0].numpy()) < 1e-3
        alone = median_seconds(lambda: engine.run(network, images[0]), lone_calls)

    torch.backends.cudnn.allow_tf32 = False
    yield Row("ResNet-18, one image", "torch, float32", alone, their_seconds(1, 1, lone_calls))
    yield Row("ResNet-18, a stream", f"torch, float32, batches of {batch}", stream, their_seconds(batch, batches))
    if not on_cpu:
        torch.backends.cudnn.allow_tf32 = True
        yield Row("ResNet-18, a stream", f"torch, TF32, batches of {batch}", stream, their_seconds(batch, batches))
