"""`Attention`: both of a transformer's products of run-time operands, and the softmax between them, in one launch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import Array
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.operator import Configuration, Cut, Operator, Recorder, Trial
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import Window, ceil_div
from clspool.kernels.operators.network.epilogue import EPILOGUE_SOURCE
from clspool.kernels.operators.network.images import IMAGES_SOURCE, vector_lanes
from clspool.kernels.operators.network.product_variants import has_work_groups

FEATURES = range(4, 65, 4)  # those of a head, which a GPU's work-item must hold twice in its registers

_SOURCE = Path(__file__).with_suffix(".cl")


@dataclass(frozen=True)
class Attention(Operator):
    """Takes queries, keys and values, each of (batch, tokens, width), and a mask to add to the scaled scores.

    The heads' features lie side by side in each row, from that input's place in `starts` on, so all three may be one
    array. Widths and starts are multiples of 4. The mask broadcasts to (batch, heads, queries, keys), and has that
    rank. Gives (batch, queries, heads, features).
    """

    heads: int
    features: int
    scale: float
    starts: tuple[int, ...]

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        return (TensorInfo((*inputs[0].shape[:2], self.heads, self.features), np.float32),)

    def configure(self, target: Target, *inputs: TensorInfo) -> Configuration:
        items, shares, lanes = _division(target)
        defines = {"FEATURES": self.features, "ITEMS": items, "SHARES": shares, "LANES": lanes}
        shapes = (2, 19, 2 * self.features), *[(2, 75, 2 * self.features + 4)] * 2, (2, 1, 19, 75)
        infos = tuple(TensorInfo(shape, np.float32) for shape in shapes)
        return Configuration(
            config_id=self.label,
            program=load_program(target, IMAGES_SOURCE, EPILOGUE_SOURCE, _SOURCE, name=self.label, defines=defines),
            trial=Trial(Attention(2, self.features, 1e-4, (0, 4, 0)), infos, Attention.reference),
        )

    def run(self, window: Window, queue: Recorder) -> None:
        q, k, v, mask = queue.inputs
        (batch, queries, _), (items, shares, lanes) = q.shape, _division(queue.target)
        strides = [stride if size > 1 else 0 for size, stride in zip(mask.shape, mask.strides, strict=True)]
        queue.launch(
            "attend",
            (batch * self.heads * ceil_div(queries, items // shares * lanes) * items, queue.jobs),
            reads=queue.inputs,
            writes=queue.outputs,
            scalars=[
                np.array([queries, k.shape[1], self.heads, 0], np.int32),
                np.array([q.shape[2], k.shape[2], v.shape[2], 0], np.int64),
                np.array([*self.starts, 0], np.int64),
                np.array(strides, np.int64),
                np.float32(self.scale),
            ],
            local_size=(items, 1),
            whole_batch=True,
        )

    def cuts(self, *inputs: TensorInfo) -> tuple[Cut, ...]:
        return (Cut((0, 0, 0, 0 if inputs[3].shape[0] == inputs[0].shape[0] else None), (0,)),)

    def reference(self, *arrays: Array) -> Array:
        q, k, v = (
            each[..., start : start + self.heads * self.features].reshape(*each.shape[:2], self.heads, -1)
            for each, start in zip(arrays, self.starts, strict=False)
        )
        scores = np.einsum("bqhd,bkhd->bhqk", q.astype(np.float64), k) * self.scale + arrays[3]
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        result: Array = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
        return result


def _division(target: Target) -> tuple[int, int, int]:
    """The work-items of a group, how many of them share a query, and how many queries each takes."""
    return (64, 8, 1) if has_work_groups(target) else (1, 1, vector_lanes(target) if target.is_cpu else 1)
