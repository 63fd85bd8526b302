"""ResNet-50, MobileNetV2 and MiniLM in torch, to export and to time. The first two name their weights as timm does."""

import io
import warnings

import torch
from torch import nn
from torch.nn import functional


def _convolution(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(inputs, width), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = _convolution(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = _convolution(width, 4 * width), nn.BatchNorm2d(4 * width)
        projection = _convolution(inputs, 4 * width, 1, stride), nn.BatchNorm2d(4 * width)
        self.downsample = None if inputs == 4 * width else nn.Sequential(*projection)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x) if self.downsample else x).relu_()


class ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.fc = _convolution(3, 64, 7, 2), nn.BatchNorm2d(64), nn.Linear(2048, 1000)
        for number, (inputs, width, count) in enumerate([(64, 64, 3), (256, 128, 4), (512, 256, 6), (1024, 512, 3)], 1):
            others = (_Bottleneck(4 * width, width, 1) for _ in range(count - 1))
            setattr(self, f"layer{number}", nn.Sequential(_Bottleneck(inputs, width, min(number, 2)), *others))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        width = inputs * expansion
        layers = {
            "conv_pw": _convolution(inputs, width),
            "conv_dw": _convolution(width, width, 3, stride, width),
            "conv_pwl": _convolution(width, outputs),
        }
        if expansion == 1:
            layers = {"conv_dw": layers["conv_dw"], "conv_pw": layers["conv_pwl"]}
        self.pairs = [(layer, nn.BatchNorm2d(layer.out_channels)) for layer in layers.values()]
        for number, (name, (layer, norm)) in enumerate(zip(layers, self.pairs, strict=True), 1):
            self.add_module(name, layer)
            self.add_module(f"bn{number}", norm)
        self.adds = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y, (*others, (last, last_norm)) = x, self.pairs
        for layer, norm in others:
            y = functional.relu6(norm(layer(y)), inplace=True)
        return last_norm(last(y)) + x if self.adds else last_norm(last(y))


class MobileNetV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1, self.blocks, inputs = (
            _convolution(3, 32, 3, 2),
            nn.BatchNorm2d(32),
            nn.Sequential(),
            32,
        )
        for outputs, count, stride in (
            (16, 1, 1),
            (24, 2, 2),
            (32, 3, 2),
            (64, 4, 2),
            (96, 3, 1),
            (160, 3, 2),
            (320, 1, 1),
        ):
            others = (_InvertedResidual(outputs, outputs, 1, 6) for _ in range(count - 1))
            self.blocks.append(
                nn.Sequential(_InvertedResidual(inputs, outputs, stride, 6 if self.blocks else 1), *others)
            )
            inputs = outputs
        self.conv_head, self.bn2, self.classifier = _convolution(320, 1280), nn.BatchNorm2d(1280), nn.Linear(1280, 1000)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.blocks(functional.relu6(self.bn1(self.conv_stem(x)), inplace=True))
        x = functional.relu6(self.bn2(self.conv_head(x)), inplace=True)
        return self.classifier(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.merge = (nn.Linear(384, 384) for _ in range(4))
        self.widen, self.narrow = nn.Linear(384, 1536), nn.Linear(1536, 384)
        self.norm1, self.norm2 = nn.LayerNorm(384, 1e-12), nn.LayerNorm(384, 1e-12)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        heads = (each(x).view(x.shape[0], -1, 12, 32).transpose(1, 2) for each in (self.query, self.key, self.value))
        attended = functional.scaled_dot_product_attention(*heads, mask).transpose(1, 2).flatten(2)
        x = self.norm1(self.merge(attended) + x)
        return self.norm2(self.narrow(functional.gelu(self.widen(x))) + x)


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(count, 384) for count in (30522, 512, 2))
        self.norm, self.layers = nn.LayerNorm(384, 1e-12), nn.ModuleList(_Encoder() for _ in range(6))

    def forward(self, words: torch.Tensor, mask: torch.Tensor, kinds: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.words(words) + self.kinds(kinds) + self.places.weight[: words.shape[1]])
        penalty = (1 - mask[:, None, None].float()) * -10000
        for layer in self.layers:
            x = layer(x, penalty)
        return x


def exported(network: nn.Module, *inputs: torch.Tensor) -> bytes:
    """For inputs of just these shapes."""
    with io.BytesIO() as file, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), inputs, file, opset_version=17, dynamo=False)
        return file.getvalue()
