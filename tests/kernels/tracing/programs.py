"""Seeded random NumPy programs, each with jobs of many shapes. `print(random_program(seed))` gives one as a script.

A program is lines of Python, made from the templates below. NumPy runs each line as it is drawn, so most fit most of
the jobs, and the other jobs must fail. Every step is exact, and only an output named "rounded" may differ a little.
"""

import contextlib
import linecache
import random
import re
import warnings
from typing import NamedTuple

import numpy as np

import clspool
from clspool import kernels as k
from clspool.kernels.tracing.symbol import Symbol
from tests.kernels.harness import random_array

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS, "float32", "uint8"]

# A name in angle brackets stands for one of its choices. <a> is any array so far and <v> one that may be written to.
# Within a line, <b> is always the same array. Where NumPy leaves the sign of a zero open, `+ 0` settles it.
WORDS = {
    "int": INTEGERS,
    "float": FLOATS,
    "dtype": DTYPES,
    "k": ["0", "1", "1", "2", "2", "3", "5"],
    "signed": ["<k>", "-<k>"],
    "axis": ["0", "-1", "-1", "1", "-2", "2"],
    "axes": ["<axis>", "<axis>", "None", "(0, -1)", "(1, 2)", "()"],
    "line": ["<axis>", "<axis>", "None"],
    "along": ["axis=<axes>", "axis=<axes>, keepdims=True"],
    "number": ["<signed>", "<signed>", "0.5", "-2.25", "n", "n", "gain", "(n * 2 - 1)", "True", "200", "np.int8(3)"],
    "any": ["<a>", "<a>", "<number>"],
    "mask": ["(<a> > <number>)", "(<a> <comparison> <a>)", "<a>.astype(bool)"],
    "comparison": ["<", "<=", "==", "!=", ">", ">="],
    "operator": ["+", "+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"],
    "bound": ["", "", "<signed>"],
    "slice": ["<bound>:<bound>", "<k>:", ":-1", "::-1", "::2", "1::3", "<bound>:<bound>:-2", ":", ":1"],
    "item": ["<slice>", "<slice>", "<slice>", "<signed>", "None"],
    "key": ["<item>", "<item>, <item>", "..., <item>", "<item>, ..., <item>", "<item>, <item>, <item>", "..."],
    "index": ["digits(<a>)", "digits(<a>) % 2", "digits(<a>) % 2 - 1", "[0, -1, 0]", "[[1], [0]]", "n"],
    "small": ["digits(<a>)", "digits(<a>).astype('float32')", "digits(<a>).astype('float64')"],
    "extreme": ["min", "max", "nanmin", "nanmax"],
    "widths": ["<k>", "(<k>, <k>)", "((<k>, 0), (0, <k>))"],
    "mode": ["constant", "edge", "reflect", "symmetric", "wrap"],
    "unary": "negative abs sign square sqrt floor ceil rint trunc isnan isfinite invert logical_not".split(),  # noqa: SIM905
    "binary": ["minimum", "maximum", "fmin", "fmax", "logical_xor", "fmod", "gcd"],
}
ELEMENTWISE = [
    "<a> <operator> <any>",
    "<any> <operator> <a>",
    "<b> <operator> <b>[<key>]",
    "<a>.ravel() <operator> <a>",
    "<a> <comparison> <any>",
    "np.<unary>(<a>)",
    "np.<binary>(<a>, <any>) + 0",
    "np.where(<mask>, <any>, <a>)",
    "np.clip(<a>, <number>, <any>) + 0",
    "np.nan_to_num(<a>)",
    "<a>.astype('<float>')",
    "whole(<a>).astype('<dtype>')",
    "whole(<a>).astype('int32') ** <index>",
    "np.full_like(<a>, <k>)",
    "<a> + RAMP[:<k>]",
]
MOVES = [
    "<a>[<key>]",
    "<a>[<key>]",
    "<a>[<key>]",
    "<a>.T",
    "np.moveaxis(<a>, <axis>, <axis>)",
    "np.flip(<a>, <axes>)",
    "np.rot90(<a>, <k>)",
    "<a>.ravel()",
    "<a>.reshape(-1, <k>)",
    "<a>.reshape(<k>, -1, 1)",
    "<b>.T.reshape(<b>.shape)",
    "<b>.reshape(len(<b>), -1)",
    "np.squeeze(<a>)",
    "np.expand_dims(<a>, <axis>)",
    "np.broadcast_arrays(<a>, <a>)[0].copy()",
    "np.diagonal(<a>, <signed>)",
    "np.lib.stride_tricks.sliding_window_view(<a>, <k>, <axis>)",
    "<a>.copy()",
    "<b>.astype(<b>.dtype, order='C', copy=False)",
    "np.pad(<a>, <widths>, '<mode>')",
    "np.pad(<a>, <widths>, constant_values=(<k>, <k>))",
    "np.roll(<a>, <signed>, <line>)",
    "np.roll(<a>, n, <axis>)",
    "np.concatenate([<a>, <a>], <axes>)",
    "np.concatenate([<b>[<key>], <b>, <a>, <b>, <b>[<key>]], <axis>)",
    "np.stack([<a>, <a>, <a>], <axis>)",
    "np.array_split(<a>, 3, <axis>)[<k>]",
    "np.tile(<a>, (<k>, <k>))",
    "np.repeat(<a>, <k>, <axes>)",
    "np.diff(<a>, <k>, <axis>)",
    "np.tril(<a>, <signed>)",
    "<a>[<index>]",
    "<a>[..., <index>]",
    "<a>[<index>, <item>, <index>]",
    "np.take(<a>, whole(<a>).astype('int32'), <axes>, mode='clip')",
    "np.take(np.append(<a>, True), digits(<a>) - 2, mode='wrap')",
    "np.take_along_axis(<a>, np.argmax(<b>, -1, keepdims=True), -1)",
    "np.asarray(RAMP, like=x)[digits(<a>)]",
]
WRITES = [
    "<v> <operator>= <any>",
    "<v>[<key>] = <k>",
    "<w>[<key>] = fitting(<a>, <w>)",
    "<w>[<key>] = <w>[<key>]",
    "<v>[<key>] <operator>= <any>",
    "<w>[<w> > <number>] = <k>",
    "<v>[<mask>] += 1",
    "<v>[[0, -1]] = <k>",
    "np.add(<a>, <any>, out=<v>, where=<mask>)",
]
TOTALS = [
    "np.sum(<small>, <along>)",
    "whole(<a>).sum(<along>)",
    "whole(<a>).prod(<along>)",
    "np.<extreme>(<a>, <along>) + 0",
    "<b> - <b>.max(<axes>, keepdims=True) + 0",
    "np.argmax(<a>, <along>)",
    "np.argmin(<a>, <along>)",
    "np.any(<mask>, <along>)",
    "np.count_nonzero(<a>, <along>)",
    "whole(<b>)[<b> > <number>].sum()",
    "np.cumsum(<small>, <line>)",
    "np.percentile(digits(<a>), 25 * <k>, <line>)",
    "np.median(<small>, <line>)",
    "np.histogram(<small>, 4, (0, 4))[0]",
    "np.bincount(digits(<a>).ravel(), minlength=5)",
    "<small> @ <small>",
    "digits(<b>).astype('float32') @ digits(<b>).astype('float32').T",
]
OPERATORS = [
    "copied(<a>)",
    "copied(<a>)",
    "dilated(whole(<a>).astype('uint8'))",
    "doubled(whole(<a>).astype('uint32'))",
    "joined(<b>, <b>[..., <slice>])",
]
ROUNDED = ["np.mean(<small>, <along>)", "np.std(<small>, <along>)", "np.exp(<small> / 2)", "np.tanh(<small> - 0.5)"]
STEPS = [ELEMENTWISE] * 4 + [MOVES] * 6 + [WRITES] * 2 + [TOTALS] * 2 + [OPERATORS]

RAMP = np.arange(5, dtype=np.int16) * 7 - 9
_COPY = "kernel void copy(global const {0} *x, global {0} *y) {{ y[get_global_id(0)] = x[get_global_id(0)]; }}"
_COPIES = {
    size: k.CustomKernel(_COPY.format(name), "copy", outputs=lambda x: x)
    for size, name in [(1, "uchar"), (2, "ushort"), (4, "uint"), (8, "ulong")]
}


def whole(x):
    """As integers, without the casts that NumPy leaves undefined."""
    return np.clip(np.nan_to_num(x), -999, 999).astype(np.int16) if x.dtype.kind == "f" else x


def digits(x):
    """From 0 to 4, so that sums of them are exact in floats too."""
    return whole(x).astype(np.uint8).astype(np.int16) % 5


def fitting(x, target):
    return x if target.dtype.kind == "f" else whole(x)


def copied(x):
    """By a user's kernel, which nothing fuses with."""
    if isinstance(x, Symbol):
        return _COPIES[x.itemsize](x.view(f"u{x.itemsize}")).view(x.dtype).copy()
    return np.array(x, order="C")


def dilated(x):
    if isinstance(x, Symbol):
        return k.Dilate(channels_last=False)(x)
    if x.ndim > 1 and not x.size:
        return x.copy()
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2, "edge")
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (-2, -1)).max((-2, -1)).copy()


def doubled(x):
    return k.SimpleKernel("x + x")(x) if isinstance(x, Symbol) else np.array(x + x, order="C")


def joined(*parts):
    return k.Concatenate()(*parts) if isinstance(parts[0], Symbol) else np.concatenate(parts, -1).copy()


class Program(NamedTuple):
    """A job is the arrays x and y, a `Constant` c, an int n and a float gain."""

    seed: int
    lines: list[str]
    jobs: list[tuple]

    @property
    def source(self):
        return "\n    ".join(["def function(x, y, c, n, gain):", *self.lines]) + "\n"

    def function(self):
        """With a file name and lines, as errors need."""
        name, namespace = f"program{self.seed}.py", dict(globals())
        linecache.cache[name] = len(self.source), None, self.source.splitlines(keepends=True), name
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["function"]

    def expected(self, job):
        """NumPy's outputs by their names, or its exception. With them, whether any float was subnormal on the way."""
        underflows = []
        with _quietly(), np.errstate(under="call", call=lambda *_: underflows.append(1)):
            try:
                outputs = self.function()(*_for_numpy(job))
            except _REFUSALS as error:
                return error, False
        return {name: np.asarray(value) for name, value in outputs.items()}, bool(underflows)

    def __str__(self):
        jobs = [f"# {n}: {[getattr(each, 'shape', each) for each in job]}" for n, job in enumerate(self.jobs)]
        dtypes = ", ".join(str(each.dtype) for each in self.jobs[0][:3])
        header = f"from tests.kernels.tracing.programs import *\n\njobs = random_jobs({self.seed})  # {dtypes}"
        return "\n".join([header, *jobs, "", self.source])


_REFUSALS = (ValueError, TypeError, IndexError, OverflowError)
_ORDINARY, _AWKWARD = [5, 6, 7, 9, 12], [0, 1, 1, 1, 2, 2, 3, 4, 6]
_LONG = [[], [4099, 16390], [67, 130, 260], [5, 33, 70], [3, 6, 35]]  # beyond a tile and a work-item's share


def random_jobs(seed, count=10):
    """The first two have ordinary sizes. The others' are tiny, empty or long, and the last has another rank."""
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    dtypes, rank = draw.choices(DTYPES, k=3), draw.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4])
    related = draw.choice([tuple, tuple, lambda s: s[1:], lambda s: s[::-1], lambda s: (*s[:-1], 1), lambda s: ()])
    constant, jobs = clspool.constant(_elements(rng, draw.choice([(), (1,), (6,), (3, 1)]), dtypes[2])), []
    for number in range(count):
        rank = draw.randrange(5) if number == count - 1 else rank
        pools = {0: _ORDINARY, 1: _ORDINARY, 2: _LONG[min(rank + 1, 4)], 6: _LONG[rank]}
        pool = pools.get(number, _AWKWARD + _ORDINARY * (number % 2))
        shape = [draw.choice(pool) for _ in range(rank)]
        if rank > 2 and number in (2, 6):
            shape[draw.choice([0, -1, -1])] = draw.randint(1, 4)
        other = [size if number < 2 or draw.random() < 0.85 else draw.choice(_AWKWARD) for size in related(shape)]
        n = draw.choice([0, 1, 2, 3] if number < 2 or draw.random() < 0.7 else [-1, -3, 127, 300, 2**40])
        gain = draw.choice([0.0, 1.5, -0.375, 1e30, float("nan")])
        jobs.append((_elements(rng, shape, dtypes[0]), _elements(rng, other, dtypes[1]), constant, n, gain))
    return jobs


def random_program(seed, longest=25, steps=STEPS):
    draw, jobs = random.Random(f"steps {seed}"), random_jobs(seed)
    states = [dict(zip(["x", "y", "c", "n", "gain"], _for_numpy(job), strict=True)) for job in jobs]
    lines, names, fixed = ["c = np.asarray(c, like=x) + 0"], ["c", "y", "x"], {}
    largest = [12 * max(job[0].size, job[1].size, 40) for job in jobs]

    def fill(template):
        def word(match):
            if match[1] in ("b", "w"):
                return fixed.setdefault(match[1], fill("<a>"))
            if match[1] in ("a", "v"):  # mostly a recent one, so that few steps are dead
                return names[-1 - int(draw.expovariate(0.6)) % len(names)]
            return fill(draw.choice(WORDS[match[1]]))

        return re.sub(r"<([a-z]+)>", word, template)

    def add(templates, name):
        """A line must run on the job of middling size, where one that would grow huge shows itself in time."""
        fixed.clear()
        line = fill(draw.choice(templates))
        line = line if templates is WRITES else f"{name} = {line}"
        code, needed, passed = compile(line, "<line>", "exec"), (0, 1, 2) if draw.random() < 0.9 else (2,), []
        for number in sorted(range(len(jobs)), key=largest.__getitem__):
            if (state := states[number]) and _runs(code, state):
                passed.append(number)
                if np.size(value := state.get(name)) > largest[number] or np.ndim(value) > 5:
                    return False
            elif number in needed:
                return False
        if len(passed) < 3 or not all(hasattr(states[number].get(name, RAMP), "dtype") for number in passed):
            return False
        states[:] = [state if number in passed else None for number, state in enumerate(states)]
        lines.append(line)
        return True

    with _quietly():
        for state in states:
            state["c"] = state["c"] + 0
        for _ in range(draw.randint(3, draw.choice([6, min(12, longest), longest]))):
            templates, name = draw.choice(steps), f"v{len(lines)}"
            if any(add(templates, name) for _ in range(20)) and templates is not WRITES:
                names.append(name)
        outputs = [names[-1], *(draw.choice(names) for _ in range(draw.choice([0, 1, 1, 3])))]
        returned = [f"'output{number}': {name}" for number, name in enumerate(outputs)]
        if draw.random() < 0.2 and add(ROUNDED, "rounded"):
            returned.append("'rounded': rounded")
    return Program(seed, [*lines, f"return {{{', '.join(returned)}}}"], jobs)


def _runs(code, state):
    try:
        exec(code, globals(), state)
    except _REFUSALS:
        return False
    return True


def _elements(rng, shape, dtype):
    """Half of the arrays have only a few small values, for ties. The others have extreme ones."""
    if rng.random() < 0.5:
        return np.array(rng.integers(-3, 9, shape)).astype(dtype)
    array = np.array(random_array(rng, shape, dtype))
    if array.dtype.kind == "f":
        extremes = rng.choice([np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).max], shape)
        np.copyto(array, extremes, where=rng.random(shape) < 0.1)
    return array


def _for_numpy(job):
    x, y, c, n, gain = job
    return x.copy(), y.copy(), c.array, n, gain


@contextlib.contextmanager
def _quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield
