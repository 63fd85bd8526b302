"""The products as their definitions state them, in NumPy and in Python's unbounded integers."""

import math

import numpy as np


def sums(a, b, a_offset=0, b_offset=0):
    # float64 is exact here, since every partial sum fits int32, and far faster than int64.
    return ((a.astype(np.float64) + a_offset) @ (b.astype(np.float64) + b_offset)).astype(np.int64)


def matmul_integer(op, a, b):
    return sums(a, b, -op.a_zero_point, -op.b_zero_point).astype(np.int32)


def gemm_lowp(op, a, b):
    scaled = (sums(a, b, op.a_offset, op.b_offset).astype(object) + op.output_offset) * op.output_mult_int
    half = 2**op.shift // 2 if op.rounding == "nearest" else 0
    return np.clip((scaled + half) // 2**op.shift, 0, 255).astype(np.uint8)


def quantized_matmul(op, a, b, bias=0):
    totals = sums(a, b, -op.a.zero_point, -op.b.zero_point) + bias
    scales = op.a.scale * np.asarray(op.b.scale) / op.out.scale
    scaled = np.frompyfunc(_rescale, 2, 1)(totals, scales)
    limits = np.iinfo(a.dtype)
    lowest = op.out.zero_point if op.relu else limits.min
    return np.clip(scaled + op.out.zero_point, lowest, limits.max).astype(a.dtype)


def _rescale(total, scale):
    fraction, exponent = math.frexp(scale)
    high = ((total << max(exponent, 0)) * round(fraction * 2**31) + 2**30) >> 31
    if exponent >= 0:
        return high
    return (1 if high > 0 else -1) * ((abs(high) + 2 ** (-exponent - 1)) >> -exponent)


def interleave(a):
    *leading, rows, depth = a.shape
    out = np.zeros((*leading, -(-rows // 4), 4 * depth), a.dtype)
    for i, k in np.ndindex(rows, depth):
        out[..., i // 4, 4 * k + i % 4] = a[..., i, k]
    return out


def transpose(b):
    *leading, depth, columns = b.shape
    width = 16 // b.itemsize
    out = np.zeros((*leading, -(-columns // width), width * depth), b.dtype)
    for k, j in np.ndindex(depth, columns):
        out[..., j // width, width * k + j % width] = b[..., k, j]
    return out
