"""Lines of NumPy that a pipeline must run as NumPy does, by topic. The last statement of each is its result."""

import functools

import numpy as np

TABLE = np.arange(256, dtype=np.int16)[::-1] * 3
PARAMETERS = "x, u, i, rgb, gain, n"


def inputs(height=5, width=7, gain=1.5, n=2):
    rng = np.random.default_rng(height * width)
    x = (rng.standard_normal((height, width)) * 4).astype(np.float32)
    u, rgb = (rng.integers(0, 256, (height, width, *more), np.uint8) for more in ((), (3,)))
    return x, u, rng.integers(-height, height, width, np.int32), rgb, gain, n


@functools.cache
def function_of(line):
    *steps, result = line.split("; ")
    names = {"np": np, "TABLE": TABLE, "windows": np.lib.stride_tricks.sliding_window_view}
    exec(f"def case({PARAMETERS}): {'; '.join([*steps, f'return {result}'])}", names)
    return names["case"]


def results(line, arguments):
    value = function_of(line)(*[each.copy() if hasattr(each, "copy") else each for each in arguments])
    return list(value) if isinstance(value, list | tuple) else [value]


UFUNCS = """
x * 2 + u - 0.5, u + 200, u / 300, u * 1.5, -i // 3, i % -3, ~u, u << 3, abs(i), +x, 2 - x, 7 // (u | 1)
u * np.int64(2), x * np.float64(2), x + i, u + True, (x > 0) + (u > 9), (x > 0) * 2, u + [1] * 7, x * np.ones(7)
u < 300, u == -1, u >= 255, 256 > u, -1 <= u, i != 2**70, u.astype(np.uint64) > -(2**63), u.astype(np.int64) < 2**63
u < n + 300, u == n - 3, u > n, n * 2**70 > i, u.astype(np.uint64) <= -n, u > gain, np.less(n, 3), (u > 9) < n
x**2, abs(x) ** 0.5, x**-1, u**2, u**3, i**7, i**0, u**0.5, (u > 9) ** 2, i**n, 2 ** abs(i), u**u, x**1, i**20
x * 1e300, x + 10**30, x.astype(np.float16) * 70000, x * (gain * 1e300), np.logical_and(u, 256), np.ldexp(x, n)
np.sqrt(gain) * x, gain**2 * x, (n + 1) * u, n / 2 * x
np.add(n, 1) * u, (n > 1) * u, round(gain) + u, divmod(7, n)[1] * u
*divmod(i, 3), *np.modf(x), *np.frexp(x), *divmod(x, gain)
np.add(u, u, dtype=np.int16), np.multiply(x, 2, dtype=int, casting="unsafe"), np.subtract.outer(i, u[0])
np.add(x, 1, out=x, where=u > 99); np.negative(i, out=x, where=[True, False] * 3 + [True]); x, np.sqrt(u, i * x)
x += i; x *= gain; u //= 3; u **= 2; u ^= 5; x **= 2; x, u
y = np.zeros_like(i); z = y.copy(); np.divmod(i, 2, out=(y, z)); y, z
"""
ELEMENT_WISE = """
np.where(x > 0, x, 0), np.where(u, u, -1.5), np.where(x > 0, 1, 0), np.where(i, gain, x), np.where(n, u, n)
np.clip(u, -5, 300), np.clip(x, 0, gain), u.clip(n - 9, n + 300), x.clip(max=1), np.clip(u, 9, None), np.clip(u, 0.5, i)
np.clip(gain, 0, 1) * x, np.clip(u, 200, 100), np.clip(i, -1, 1, out=x)
np.round(x), x.round(2), np.around(x * 99, -1), np.round(u, -1), u.round(1), np.round(u > 9)
x.astype(int), np.astype(u, bool), x.view(np.int32), u.view(np.int8), x.real, x.imag, x.conj()
y = x / (u % 2) * (u % 3); np.nan_to_num(y), np.nan_to_num(y, nan=gain, neginf=-9), np.isposinf(y), np.isneginf(y)
y = x / (u % 2); np.nan_to_num(y, copy=False); y, np.nan_to_num(u)
np.isclose(x, x.round(), atol=0.2), np.isclose(u, 100, 0.5), np.isclose(gain, x, 1), np.isclose(x / 0, x / 0)
np.allclose(x, x + 1e-9), np.array_equal(u, u + 0), np.array_equal(u, i), np.array_equal(x * np.nan, x * np.nan, True)
np.select([x > 2, x > 0], [x, u], -1), np.select([u > 99], [7]), np.polyval([2, 0, 1], u), np.polyval(x[0, :2], x)
np.interp(x, [-3, -1, 0, 2, 5], [1, 5, 2, 2, 9]), np.interp(u, [9, 99], [0, 1], -1, gain), np.interp(i, [0], [4])
np.zeros_like(x), np.ones_like(u, bool), np.full_like(u, 2.7), np.full_like(x, gain, shape=(2, 3)), np.full_like(x, i)
np.zeros(3, like=x), np.full((2, 2), n, like=x), np.array([gain, x[0, 0]], like=x), np.arange(7, like=x) * x
y = np.empty_like(u); y.fill(n); np.copyto(x, i, where=u > 99); np.putmask(u, x > 0, [1, 2, 3]); x, y, u
np.tril(x), np.triu(u, 1), np.tril(rgb, -1), np.triu(i), np.copy(x), np.ascontiguousarray(x.T, like=x)
x.astype(np.result_type(u, n, "i1")), u + np.can_cast(u, "i2") + np.iscomplexobj(x) + np.isrealobj(gain) + x.itemsize
"""
INDEXING = """
x[1], x[-1, 2], x[1:-1, ::2], x[::-1, -2::-3], x[None, ..., None, 3], x[3:1], x[-99:99, 99:-99:-1], x[:: 10**30], x[()]
x[[0, -1, 2]], x[:, np.uint8([[1], [0]])], x[[0, 1], [2, -3]], x[[]], x[np.arange(5) > 2], rgb[np.eye(5, 7, dtype=bool)]
rgb[[0, 1], :, [2, 0]], rgb[1, :, [2, 0]], rgb[:, 1, [2, 0]]
rgb[:, [1], ..., [0]], rgb[None, [1], None, 2], rgb[..., [2, 1, 0]]
x[i], x[i, i % 7], rgb[i, 1:, 0], x[n], x[:, -n], x[i[0], n], x[[n, 0]], x[u % 5, 1], x[abs(i).astype(np.uint64) % 5]
np.asarray(TABLE, like=u)[u], np.take(x, i), x.take(i, 1), x.take(i * 9, 0, mode="wrap"), x.take(i * 9, mode="clip")
np.take(x, 3), np.take(x, [-1, 99], mode="wrap"), np.take_along_axis(x, i[None], 0), np.take_along_axis(TABLE, i, None)
x[1:-1, ::2] = 0; x[::-2, 5:0:-3] = x[0, :2]; x[0] = i; x[-1, -1] = gain; u[..., None, 2] = 7.9; u[3:1] = 1; x, u
x[1:] = x[:-1]; u[::-1] += u; rgb[..., 0] = x[None] > 0; rgb[0, 0] = (n, 0, 255); x, u, rgb
x[[0, 2, 0]] = x[:3]; u[[1, -1], [2, 3]] += 1; rgb[0, :, [2, 0]] = u[:2]; x[:, np.arange(7) % 3 == 0] = gain; x, u, rgb
"""
MASKS = """
x[x < 0] = 0; x[u > 99] *= gain; u[x > 1] = x[x > 1] + 1; x[u > n] = np.sqrt(x[u > n]) - u[u > n].astype("f4"); x, u
m = u > 99; rgb[m] = (255, 0, 0); rgb[~m] //= np.uint8([1, 2, 3]); rgb[..., 0][x > 2] = 9; rgb[x < 0, 1] = n; rgb
x[:, i > 0] = x[:, :1]; u[:, i < 0] += 1; rgb[0, :, rgb[0, 0] > 99] = u[0]; x, u, rgb
m = i >= 0; i[m] = 2 ** i[m]; x[x > 0] = np.where(x[x > 0] > 2, 1, x[x > 0].clip(1, 2).round(1)); i, x
s = u[x > 0]; s.mean(), np.min(s), s.size, np.count_nonzero(s > 99)
m = u > 99; rgb[m].sum(axis=0), x[u > 255].max(initial=3)
"""
VIEWS = """
y = x[1:]; z = x.T[::-1]; y += 1; z[0] = 5; w = x[0].copy(); x[0] = 0; x, y, z, w
s = x[0, 0]; t = s; s += 1; v = x[0, 1, ...]; v += 1; x[0, 0] = 9; s, t, v, x
x.reshape(-1)[::3] = 0; y = u * 2; y.ravel()[5:9] = 1; rgb[1:].reshape(-1, 3)[4] = 7; x.flatten()[:] = 1; x, y, rgb
x.astype("f4", copy=False)[0] = 1; x.astype("f4")[1] = 2; np.flip(x)[0, :2] = 3; np.split(u, [2])[1][0] = 4; x, u
y = np.broadcast_to(i, (2, 7)); d = x.diagonal(); w = windows(i, 3); i += 1; x *= 2; y, d, w
z = u[[0, 1]]; z += 1; x.T[::2].reshape(4, 1, 5)[1] = 0; z, u, x
y = x.T.reshape(-1); y[:9] = 0; z = u.ravel()[1:].reshape(2, -1)[1].reshape(1, -1)[0, 2:].reshape(3, 5); z[1] = 0; y, u
"""
SHAPES = """
x.T, rgb.mT, rgb.transpose(2, 0, 1)
np.permute_dims(rgb, (1, 0, -1)), rgb.swapaxes(0, 2), np.moveaxis(rgb, [0, 1], [-1, 0])
x.reshape(-1), rgb.reshape((-1, 3)), x.T.reshape(5, 7)
np.reshape(x, (7, 5), order="F"), x.ravel("F"), x[:0].reshape(0, 3)
x[:1, None].squeeze(), np.squeeze(x[:, :1], 1), np.expand_dims(x, (0, -1))
*np.atleast_2d(i, x), np.atleast_3d(i), np.atleast_1d(gain)
np.flip(rgb, (0, 2)), np.fliplr(x), np.flipud(i), np.rot90(x), np.rot90(x, 2), np.rot90(rgb, -1, (2, 0)), np.rot90(x, 4)
np.roll(x, 2), np.roll(x, (1, -2), (0, 1)), np.roll(x, -16, 1)
np.roll(u, (1, 2), 0), np.roll(x, 0, 0), np.roll(x, n, 1)
np.pad(x, 1), np.pad(u, ((0, 2), (3, 1)), constant_values=n)
np.pad(x, (1, 2), constant_values=((1, gain), (3, 4))), np.pad(x[:0], 1)
[np.pad(x, ((1, 4), (3, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
[np.pad(x[:1, :3], ((2, 0), (11, 7)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
np.concatenate([x, u, x[:0]]), np.concat((u, i, 5), axis=None)
np.concatenate([u, u], 1, dtype="f2"), np.concatenate(rgb)
np.stack([x, u], -1), np.hstack([i, gain]), np.vstack([x, i])
np.dstack([u, rgb]), np.column_stack([i, x.T]), np.append(u, 0)
np.stack([u + k for k in range(11)])
*np.split(x, [2, -1], 1), *np.array_split(i, 3), *np.dsplit(rgb, 3), *np.hsplit(i, [9]), *np.vsplit(x[1:], 2)
np.tile(i, 2), np.tile(x, (2, 1, 2)), np.tile(x, 0), x.repeat(2, 0), np.repeat(u, 3), np.repeat(x, [0, 1, 2, 0, 3], 0)
np.broadcast_to(i, (2, 7)), *np.broadcast_arrays(i, x[:, :1], gain), x.diagonal(1)
np.diagonal(rgb, -2), windows(x, (2, 3))
np.diff(u), np.diff(x, 2, 0), np.diff(x > 0)
np.diff(u, prepend=0, append=u), *np.gradient(u), np.gradient(x, gain, axis=1)
"""
RECIPES = """
np.choose(u % 3, [x, 0, gain]), np.choose(i, [u, 7, u + 1], mode="wrap"), i.choose([1, 2, 3], mode="clip")
np.isin(u, u[0]), np.isin(i, [[1, 2]], invert=True)
*np.meshgrid(i, x[:, 0]), *np.meshgrid(i, [1, 2], u[0], indexing="ij", sparse=True)
*np.unravel_index(x.argmax(), x.shape),
np.fill_diagonal(x, gain); x, np.diag(u, 1), np.diag(i)
np.fill_diagonal(x, gain); np.kron(u, [[1, 2], [3, 4]]), np.kron(i, rgb[:2, :2]), round(x[0, 1], 1)
np.cross(rgb, [1, 0, 2]), np.cross(u[:3], u[2:], axis=0), np.trapezoid(u)
np.trapezoid(u, dx=gain, axis=0), np.trapezoid(u, i)
[f(i, [1, 2, 3, 5], mode) for f in (np.convolve, np.correlate) for mode in ("valid", "same", "full")]
[f(i[:2], u[0, :6], mode) for f in (np.convolve, np.correlate) for mode in ("valid", "same", "full")]
np.cov(x), np.cov(u, rowvar=False, ddof=0), np.cov(i), np.corrcoef(i, x[0]), np.corrcoef(i)
np.einsum("ij,hwj->hwi", np.eye(3) / 2, rgb), np.einsum("ij,ij->i", u, u), np.einsum("...j,j", u, i)
np.einsum("ba", x), np.einsum("i,i", i, i)
np.interp(x * 2, (x.min(), x.max()), (0, 255)), np.interp(u, np.cumsum(u[0] % 64), i, -1, gain)
np.interp(np.nan, [0, n], [1, 2])
"""
UNASKED = """
np.asarray(u, dtype=np.float32), np.array([x.min(), gain]), np.ascontiguousarray(x.T)
np.max([x, u], axis=0), np.full(2, gain)
lut = np.array([each // 3 for each in range(256)]).astype("u1"); lut[u], np.eye(3)[u % 3]
lut = np.array([each // 3 for each in range(256)]).astype("u1"); np.take(np.arange(256)[::-1], u)
out = np.zeros((*u.shape, 3), u.dtype); out[::2, ::2, 0] = u[::2, ::2]; out[x > 0] = 9; out
total = np.ones(x.shape); total += x; total
pair = np.empty(2); pair[0] = x.max(); pair[1] = gain; pair
x + isinstance(x, np.ndarray) + 2 * isinstance(gain, float) + 4 * np.isscalar(n) + 8 * isinstance(x.max(), np.floating)
"""
TOPICS = {
    name: text.strip().splitlines()
    for name, text in {
        "ufuncs": UFUNCS,
        "element-wise": ELEMENT_WISE,
        "indexing": INDEXING,
        "masks": MASKS,
        "views": VIEWS,
        "shapes": SHAPES,
        "recipes": RECIPES,
        "unasked": UNASKED,
    }.items()
}
