"""Classifies photographs of any size with an ImageNet model in ONNX. The resizing runs on the device too.

    pip install 'clspool[onnx]'
    python examples/classify.py MODEL.onnx PHOTOGRAPH...

The model takes float32 of (1, 3, 224, 224), as torchvision's and timm's do. Prints each photograph's likeliest class.
"""

import sys

import numpy as np

import clspool
from clspool import kernels as k

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def prepared(photograph):
    """Its centre, as the network was trained to see it."""
    colours = photograph[..., :3] if photograph.ndim == 3 else np.stack([photograph] * 3, -1)
    square = k.Resize((224, 224), "cubic", fit="crop", channels_last=True)(colours)
    return ((square.astype(np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]


def classifier(model):
    network = k.load_onnx(model)

    @k.pipeline
    def classify(photograph):
        logits = network(prepared(photograph))[0]
        return {"class": logits.argmax(), "certainty": 1 / np.exp(logits - logits.max()).sum()}

    return classify


def main(model, *paths):
    with clspool.open_blocking() as engine:
        for result in engine.map(classifier(model), paths, load=clspool.read):
            found = result.unwrap()
            print(f"{paths[result.id]}: class {found['class']} ({found['certainty']:.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:] if len(sys.argv) > 2 else sys.exit(__doc__))
