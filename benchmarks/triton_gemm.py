"""An autotuned int8 product in Triton, as a peer. Importing it needs Triton."""

import triton
import triton.language as tl

# Rows, columns and depth of a tile, then warps and stages.
_TILES = [
    (128, 256, 128, 8, 3),
    (128, 256, 128, 8, 4),
    (256, 128, 128, 8, 4),
    (128, 128, 128, 4, 3),
    (64, 128, 128, 4, 5),
    (64, 64, 256, 4, 4),
    (16, 32, 256, 4, 6),
]
_BAND = tl.constexpr(8)


@triton.autotune(
    [
        triton.Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": depth}, num_warps=warps, num_stages=stages)
        for rows, columns, depth, warps, stages in _TILES
    ],
    key=["m", "n", "k"],
)
@triton.jit
def _product(a, b, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    in_band = tl.program_id(0) % (_BAND * (n // COLUMNS))
    top = tl.program_id(0) // (_BAND * (n // COLUMNS)) * _BAND
    height = min(tl.cdiv(m, ROWS) - top, _BAND)
    rows = (top + in_band % height) * ROWS + tl.arange(0, ROWS)
    columns = in_band // height * COLUMNS + tl.arange(0, COLUMNS)
    a_tile = a + (rows % m)[:, None] * k + tl.arange(0, DEPTH)[None, :]
    b_tile = b + columns[None, :] * k + tl.arange(0, DEPTH)[:, None]
    sums = tl.zeros((ROWS, COLUMNS), tl.int32)
    for _ in range(k // DEPTH):
        sums = tl.dot(tl.load(a_tile), tl.load(b_tile), sums, out_dtype=tl.int32)
        a_tile += DEPTH
        b_tile += DEPTH
    tl.store(out + rows[:, None] * n + columns[None, :], sums, mask=rows[:, None] < m)


def multiply(a, b, out):
    """`a` is (M, K) and `b` is (K, N) in column order. K and N are multiples of 256."""
    (m, k), n = a.shape, b.shape[1]
    _product[lambda tile: (triton.cdiv(m, tile["ROWS"]) * (n // tile["COLUMNS"]),)](a, b, out, m, n, k)
