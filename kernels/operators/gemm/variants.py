"""The kernels that can compute an integer product, and which of them suits a device and a size."""

from pathlib import Path
from typing import NamedTuple

from clspool.kernels.authoring.dtypes import DType
from clspool.kernels.authoring.loading import Defines, load_program
from clspool.kernels.authoring.program import Program
from clspool.kernels.authoring.target import Target
from clspool.kernels.authoring.window import ceil_div
from clspool.kernels.operators.gemm.packing import Packing, sign_bit

_FOLDER = Path(__file__).parent
_SOURCES = {
    "vector": ("vector",),
    "tiled": ("words", "tiled"),
    "mma": ("words", "tensor_cores", "mma"),
    "wgmma": ("words", "tensor_cores", "wgmma"),
}
# NVIDIA's OpenCL compiler targets sm_90, which lacks wgmma. These patches enable the instructions in its PTX.
_RETARGET = (("//sm_90a ", ""), (".target sm_90", ".target sm_90a"))
_RING_BYTES = 208 * 1024  # local memory for wgmma.cl's ring buffer. Hopper has 227 KiB, though its driver reports 48


class Sizes(NamedTuple):
    """`matrices` products of (rows, depth) by (depth, columns)."""

    matrices: int
    rows: int
    columns: int
    depth: int


class Variant(NamedTuple):
    """A work-group of `work_items` makes a tile of `rows` by `columns`."""

    name: str
    kernel: str
    rows: int
    columns: int
    work_items: int
    word_depth: int = 4

    @property
    def uses_tensor_cores(self) -> bool:
        return self.kernel in ("mma", "wgmma")

    @property
    def packs_rows(self) -> bool:
        return self.kernel == "vector"

    def packing(self, output: DType) -> Packing:
        """All the tensor-core variants share one packing, so a constant B is packed once whichever a batch takes."""
        run = 8 if output.itemsize == 1 else 4
        return Packing(self.word_depth, run if self.uses_tensor_cores else None)

    def flip(self, a: DType) -> int:
        """What the kernel adds to the elements of A. Tensor cores take int8 as it is."""
        return 0 if self.uses_tensor_cores else sign_bit(a)

    def groups(self, target: Target, tiles: int) -> int:
        return min(tiles, target.compute_units) if self.kernel == "wgmma" else tiles

    def program(self, target: Target, name: str, a: DType, output: DType, stage: Defines) -> Program:
        defines: Defines = {
            **stage,
            "TILE_ROWS": self.rows,
            "TILE_COLUMNS": self.columns,
            "WORK_ITEMS": self.work_items,
            "BAND": 1 if self.kernel == "vector" else 16,
            "WORD_DEPTH": self.word_depth,
            "AVX2": self is _AVX2,
            "IN_FLOATS": self is _TILED,
            "DOT_KHR": self is _DOT and "integer_dot" in target.features,
            "DOT_ARM": self is _DOT and "arm_integer_dot" in target.features,
            "RUN": self.packing(output).run,
        }
        if self.uses_tensor_cores or self is _DP4A:
            defines["A_TYPE"] = '"s"' if self.uses_tensor_cores and a.kind == "i" else '"u"'
        if self.kernel == "wgmma":
            defines |= self._wgmma_defines()
        sources = [_FOLDER / f"{source}.cl" for source in ("product", *_SOURCES[self.kernel])]
        options = ("-cl-std=CL3.0",) if defines["DOT_KHR"] else ()
        program = load_program(target, *sources, name=name, defines=defines, options=options)
        return program._replace(patches=_RETARGET) if self.kernel == "wgmma" else program

    def _wgmma_defines(self) -> Defines:
        *sums, a0, a1, a2, a3, b = (f"%{number}" for number in range(self.columns // 2 + 5))
        return {
            "STAGES": _RING_BYTES // (self.rows * 144 + self.columns * 128),
            "SHAPE": f'"m64n{self.columns}k32"',
            "OPERANDS": f'"{{{",".join(sums)}}}, {{{a0},{a1},{a2},{a3}}}, {b}"',
        }


_VNNI = Variant("gemm_vnni", "vector", 96, 64, 1)
_AVX2 = Variant("gemm_avx2", "vector", 96, 64, 1, word_depth=2)
_VECTOR = Variant("gemm_vector", "vector", 96, 64, 1, word_depth=2)
_TILED = Variant("gemm_tiled", "tiled", 64, 64, 64)
_DOT = Variant("gemm_dot", "tiled", 64, 64, 64)
_DP4A = Variant("gemm_dp4a", "tiled", 64, 64, 64)
_MMA = Variant("gemm_mma", "mma", 128, 128, 128)
_MMA_SKINNY = Variant("gemm_mma_skinny", "mma", 16, 32, 512)
_WGMMA = {columns: Variant(f"gemm_wgmma_{columns}", "wgmma", 128, columns, 384) for columns in (256, 128, 64)}

# Microseconds for a tile on an H200: a fixed part, and a part for every 128 elements of K. Only their ratios matter.
_TILE_COSTS = {
    _WGMMA[256]: (3.0, 0.65),
    _WGMMA[128]: (2.0, 0.45),
    _WGMMA[64]: (1.6, 0.32),
    _MMA: (2.5, 1.1),
    _MMA_SKINNY: (1.3, 0.08),
}


def variants_for(target: Target, sizes: Sizes) -> list[Variant]:
    """Those that `target` can run, the likely fastest first. Each of them takes any size."""
    if target.is_cpu or target.max_local_size < _TILED.work_items:
        offered = [(_VNNI, "avx512vnni"), (_AVX2, "avx2")]
        return [*(variant for variant, feature in offered if feature in target.features), _VECTOR]
    generation = _nvidia_generation(target)
    kernels = {"mma": generation >= 80, "wgmma": generation == 90}
    tensor_cores = [variant for variant in _TILE_COSTS if kernels[variant.kernel]]
    tensor_cores.sort(key=lambda variant: _cost(variant, target, sizes))
    has_dot = not target.features.isdisjoint({"integer_dot", "arm_integer_dot"})
    return [*tensor_cores, *[_DP4A] * (generation >= 61), *[_DOT] * has_dot, _TILED]


def _nvidia_generation(target: Target) -> int:
    number = target.architecture.removeprefix("sm_")
    return int(number) if "ptx" in target.features and number.isdigit() else 0


def _cost(variant: Variant, target: Target, sizes: Sizes) -> float:
    tiles = sizes.matrices * ceil_div(sizes.rows, variant.rows) * ceil_div(sizes.columns, variant.columns)
    fixed, per_slab = _TILE_COSTS[variant]
    return ceil_div(tiles, target.compute_units) * (fixed + per_slab * ceil_div(sizes.depth, 128))
