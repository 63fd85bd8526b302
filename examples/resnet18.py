"""A pretrained ResNet-18 as one pipeline. Its weights stay on the device, and most layers use Winograd's form.

    pip install huggingface_hub safetensors
    python examples/resnet18.py PHOTOGRAPH...

Prints the index of each photograph's likeliest ImageNet class.
"""

import sys

import numpy as np
from PIL import Image, ImageOps

import clspool
from clspool import kernels as k

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def download_weights():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def resnet18(weights):
    """A pipeline from a float32 image of (224, 224, 3) to its 1,000 logits."""

    def fold(conv, norm):
        """A convolution's filters and bias, with the batch normalisation after it folded in."""
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return weights[f"{conv}.weight"] * scale[:, None, None, None], bias

    def convolve(x, conv, norm, stride=1, relu=False):
        filters, bias = fold(conv, norm)
        return k.Conv2d(stride, padding=filters.shape[-1] // 2, layout="NHWC", relu=relu)(x, filters, bias)

    def block(x, name, stride):
        y = convolve(x, f"{name}.conv1", f"{name}.bn1", stride, relu=True)
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return k.Add(relu=True)(x, y)

    @k.pipeline
    def network(image):
        x = convolve(image.reshape(1, *image.shape), "conv1", "bn1", stride=2, relu=True)
        x = k.Pool2d("max", 3, stride=2, padding=1, layout="NHWC")(x)
        for layer, stride in enumerate((1, 2, 2, 2), 1):
            x = block(block(x, f"layer{layer}.0", stride), f"layer{layer}.1", 1)
        x = k.Pool2d("average", "global", layout="NHWC")(x)
        return k.MatMul()(x.reshape(1, -1), weights["fc.weight"].T, weights["fc.bias"]).reshape(-1)

    return network


def prepare(path):
    """The photograph's centre, as the network was trained to see it."""
    with Image.open(path) as photograph:
        square = ImageOps.fit(photograph.convert("RGB"), (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    return (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION


def main(paths):
    network = resnet18(download_weights())
    with clspool.open_blocking() as engine:
        for result in engine.map(network, map(prepare, paths)):
            logits = result.unwrap()
            certainty = 1 / np.exp(logits - logits.max()).sum()
            print(f"{paths[result.id]}: class {logits.argmax()} ({certainty:.0%})")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
