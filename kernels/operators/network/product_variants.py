"""The kernels that can compute a float32 product, and how each one divides the work."""

from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.window import ceil_div, round_up
from clspool.kernels.operators.network.epilogue import Epilogue

Precision: TypeAlias = Literal["float32", "tf32"]
PRECISIONS = ("float32", "tf32")

_FOLDER = Path(__file__).parent
_DEEP = 256


class Variant(NamedTuple):
    """A work-group of `work_items` makes a block of `rows` by `columns`.

    `b` is packed in panels of `panel` columns, whose depth is padded to a multiple of `step`. Each of
    its elements takes `parts` floats.
    """

    source: str
    work_items: int
    rows: int
    columns: int
    panel: int
    step: int
    parts: int = 1
    lanes: int = 4
    patches: tuple[tuple[str, str], ...] = ()

    def block_height(self, rows: int, units: int) -> int:
        """`units` are the compute units that there are for each column of blocks."""
        if self.patches and rows <= units * self.rows // 2:  # a block of half the height ends sooner, if a unit is free
            return self.rows // 2
        if self.work_items > 1 or not rows:
            return self.rows
        # A CPU's few blocks are made equal, in whole tiles, so that no core waits for another.
        return round_up(ceil_div(rows, ceil_div(rows, self.rows)), 6)

    def program(self, target: Target, epilogue: Epilogue = Epilogue()) -> Program:  # noqa: B008 (it is immutable)
        defines = {
            "WORK_ITEMS": self.work_items,
            "ROWS": self.rows,
            "COLUMNS": self.columns,
            "PANEL": self.panel,
            "STEP": self.step,
            "PARTS": self.parts,
            "LANES": self.lanes,
            "TENSOR_CORES": bool(self.patches),
            **epilogue.defines,
        }
        sources = (_FOLDER / name for name in ("images.cl", "epilogue.cl", "product.cl", self.source, "packing.cl"))
        return load_program(target, *sources, name="Product", defines=defines)._replace(patches=self.patches)


# NVIDIA's OpenCL compiler targets sm_90, which lacks wgmma. These patches enable the instructions in its PTX.
_RETARGET = (("//LATER ", ""), (".target sm_90", ".target sm_90a"))

_WGMMA = Variant("product_wgmma.cl", work_items=256, rows=128, columns=64, panel=64, step=32, patches=_RETARGET)

VARIANTS = {
    "tf32_wgmma": _WGMMA,
    "float_wgmma": _WGMMA._replace(parts=2),
    "float_tiles": Variant("product_tiles.cl", work_items=128, rows=128, columns=64, panel=64, step=16),
    "float_avx512": Variant("product_registers.cl", work_items=1, rows=96, columns=64, panel=64, step=1, lanes=16),
    "float_registers": Variant("product_registers.cl", work_items=1, rows=48, columns=64, panel=16, step=1, lanes=8),
}


def has_work_groups(target: Target) -> bool:
    """Whether the kernels that go through local memory suit `target`."""
    return not target.is_cpu and target.max_local_size >= 128 and target.local_memory >= 32 * 1024


def square_local_size(target: Target) -> tuple[int, ...] | None:
    """The local size of kernels that rearrange a matrix. `None` leaves the device's default."""
    return (8, 8) if target.is_cpu and target.max_local_size >= 64 else None


def variants_for(target: Target, precision: Precision = "float32", depth: int = 0, columns: int = 0) -> tuple[str, ...]:
    """The fastest first."""
    # A thin `b` would take four times the memory in AVX-512's panels. That is worth a second program only if it is
    # deep. The two kernels round alike, so cutting by columns changes no bits.
    is_thin = depth >= _DEEP and columns <= VARIANTS["float_registers"].panel
    is_hopper = "ptx" in target.features and target.architecture == "sm_90"
    usable = {
        "tf32_wgmma": is_hopper and precision == "tf32",
        "float_wgmma": is_hopper,
        "float_avx512": target.is_cpu and "avx512" in target.features and not is_thin,
        "float_tiles": has_work_groups(target),
        "float_registers": True,
    }
    return tuple(name for name in VARIANTS if usable[name])
