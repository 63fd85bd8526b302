"""Softmax and layer normalisation along the last axis, each in one launch where the graph's reductions take three."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Scalar, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window
from clspool.kernels.operators.network.epilogue import EPILOGUE_SOURCE
from clspool.kernels.operators.network.images import IMAGES_SOURCE, vector_lanes

_SOURCE = Path(__file__).with_suffix(".cl")
_LONGEST = 8192  # a longer row needs more than one work-group, and compensated sums


def suits_rows(info: TensorInfo) -> bool:
    return bool(info.dtype == np.float32 and info.size and info.shape[-1] <= _LONGEST)


class _ByRows(Operator):
    """Takes an array that `suits_rows`, and then `_vectors` that have an element for each of a row's."""

    _kernel: ClassVar[str]
    _vectors: ClassVar[int] = 0

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return inputs[:1]

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        items = 1 if target.is_cpu else min(32, target.max_local_size)
        defines = {"LANES": vector_lanes(target), "ITEMS": items}
        infos = TensorInfo((5, 301), np.float32), *[TensorInfo(301, np.float32)] * self._vectors
        return Configuration(
            config_id=self.label,
            program=load_program(target, IMAGES_SOURCE, EPILOGUE_SOURCE, _SOURCE, name="Rows", defines=defines),
            local_size=(items, 1),
            trial=Trial(self, infos, type(self).reference),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        x, group = queue.inputs[0], queue.configuration.local_size or ()
        queue.launch(
            self._kernel,
            (x.size // x.shape[-1] * group[0], queue.jobs),
            reads=queue.inputs,
            writes=queue.outputs,
            scalars=[np.int32(x.shape[-1]), *self._scalars()],
            local_size=group,
            whole_batch=True,
        )

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return tuple(Cut((axis, *[None] * self._vectors), (axis,)) for axis in range(inputs[0].ndim - 1))

    def reference(self, *arrays: Array) -> Array:
        raise NotImplementedError

    def _scalars(self) -> list[Scalar]:
        return []


@dataclass(frozen=True)
class Softmax(_ByRows):
    _kernel = "softmax"

    def reference(self, *arrays: Array) -> Array:
        powers: Array = np.exp(arrays[0].astype(np.float64) - arrays[0].max(-1, keepdims=True))
        powers /= powers.sum(-1, keepdims=True)
        return powers


@dataclass(frozen=True)
class LayerNorm(_ByRows):
    """Takes the array, a scale and a bias."""

    epsilon: float
    _kernel = "layer_norm"
    _vectors = 2

    def reference(self, *arrays: Array) -> Array:
        x, scale, bias = (each.astype(np.float64) for each in arrays)
        result: Array = (x - x.mean(-1, keepdims=True)) / np.sqrt(
            x.var(-1, keepdims=True) + self.epsilon
        ) * scale + bias
        return result

    def _scalars(self) -> list[Scalar]:
        return [np.float32(self.epsilon)]
