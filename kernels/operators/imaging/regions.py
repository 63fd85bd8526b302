"""`Regions`: the kernels behind `RegionProps`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clspool.kernels.authoring.dtypes import C_TYPES, Array
from clspool.kernels.authoring.job_table import Routine, TableLaunch, TableOperator
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.operator import Trial
from clspool.kernels.authoring.sizes import SizeLike
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.tensor import TensorInfo
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.operators.numpy_functions.shares import group_size, least, long_fields

# The first column of each measure. Those from CENTROID to BBOX_END have one for each of three axes.
AREA, CENTROID, BBOX_START, BBOX_END, MEAN, LEAST, GREATEST = 0, 1, 4, 7, 10, 11, 12

_SOURCE = Path(__file__).with_name("regions.cl")
_WORDS_FOR_A_REGION = 23  # a Slot, and its entry in the two lists
_GPU_STRIP, _CPU_STRIP = 16, 512  # at most 512, so that a strip's sum of floats fits a long


@dataclass(frozen=True)
class Regions(TableOperator):
    """Takes labels of three dimensions, and perhaps intensities: floats, or integers of up to 32 bits.

    It gives the regions' labels and their float64 columns, which hold anything past the last region's row. Then come
    four totals: the regions, the greatest label, whether regions exceed `most`, and whether a label exceeds 32 bits.
    """

    most: int

    def validate(self, *inputs: TensorInfo) -> tuple[TensorInfo, ...]:
        if inputs[0].size >= 2**31:
            raise self.refusal(f"the labels have the shape {inputs[0].shape}; they must have under 2**31 elements")
        rows, columns = self._capacity(inputs[0]), GREATEST + 1 if inputs[1:] else MEAN
        return TensorInfo((rows,), np.int64), TensorInfo((columns, rows), np.float64), TensorInfo((4,), np.uint32)

    @property
    def label(self) -> str:
        return "RegionProps"

    def routine(self, target: Target, *inputs: TensorInfo) -> Routine:
        if "fp64" not in target.features:
            raise self.refusal("this device has no float64, which the columns need; use another device")
        (depth, height, width), capacity = inputs[0].shape, self._capacity(inputs[0])
        intensity = inputs[1].dtype if inputs[1:] else None
        is_float = intensity is not None and intensity.kind == "f"
        if target.is_cpu:
            axis, strip, strips, cleared, finished = 2, _CPU_STRIP, height * ceil_div(width, _CPU_STRIP), 16384, 256
        else:
            axis, strip, strips, cleared, finished = 1, _GPU_STRIP, ceil_div(height, _GPU_STRIP) * width, 4, 1
        defines: Defines = {"AXIS": axis, "STRIP": strip, "CLEARED": cleared, "FINISHED": finished}
        defines |= {"LABEL_T": C_TYPES[inputs[0].dtype], "IS_FLOAT": int(is_float)}
        if intensity is not None:
            defines["INTENSITY_T"] = C_TYPES[intensity]
            defines["LOWEST"] = None if is_float else f"({np.iinfo(intensity).min}L)"
        program = load_program(target, _SOURCE, name=self.label, defines=defines)

        slots = TensorInfo((capacity * _WORDS_FOR_A_REGION,), np.uint32)
        steps = {
            "clear": ceil_div(slots.size, cleared),
            "measure": depth * strips,
            **({"measure_floats": depth * strips} if is_float else {}),
            "finish": ceil_div(capacity, finished),
        }
        tensors = tuple(range(len(inputs))), tuple(range(len(inputs), len(inputs) + 4))
        group, fields = group_size(target), long_fields(depth, height, width, capacity)
        launches = tuple(TableLaunch(program, name, items, group, *tensors, fields) for name, items in steps.items())
        trial = Trial(Regions(256), tuple(TensorInfo((2, 3, 35), each.dtype) for each in inputs), _reference)
        return Routine(launches, (slots,), trial=trial)

    def _capacity(self, labels: TensorInfo) -> SizeLike:
        return least(self.most, labels.size, int(np.iinfo(labels.dtype).max))


def _reference(op: Regions, labels: Array, intensity: Array | None = None) -> list[Array]:
    found = np.unique(labels[labels > 0])
    infos = op.validate(*(TensorInfo(each.shape, each.dtype) for each in (labels, intensity) if each is not None))
    outputs: list[Array] = [np.ma.MaskedArray(np.zeros(info.shape, info.dtype), mask=True) for info in infos]
    names, columns, totals = outputs
    totals[3] = found.max(initial=0) >= 2**32
    if not totals[3]:
        names[: len(found)], totals[:3] = found, (len(found), found.max(initial=0), 0)
        for row, label in enumerate(found):
            places = np.argwhere(labels == label)
            columns[:MEAN, row] = len(places), *places.mean(0), *places.min(0), *places.max(0) + 1
            if intensity is not None:
                values = intensity[labels == label].astype(np.float64)
                columns[MEAN:, row] = values.mean(), values.min(), values.max()
    return outputs
