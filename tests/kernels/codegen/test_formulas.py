"""Every formula against NumPy, for every dtype, on all pairs of special values and on seeded random ones."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

from clspool.kernels.authoring.dtypes import REAL_DTYPES
from clspool.kernels.authoring.loading import load_program
from clspool.kernels.authoring.target import Target
from clspool.kernels.codegen.formulas import NAMES, Definitions, is_cheap, options, stored_type, value_type
from clspool.workers.compiling.building import build
from clspool.workers.quirks.drivers import quirks_of
from tests.kernels.harness import bench, cl

COUNT = 4096
BOOL, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "float16", "float32", "float64"))
DTYPES = [dtype for dtype in map(np.dtype, REAL_DTYPES) if dtype != FLOAT64 or "fp64" in bench().target.features]

# The error that OpenCL allows, in ulps. Every other formula is exact.
ULPS = {
    "log1p": 2,
    "cbrt": 4,  # OpenCL allows 2, but Oclgrind uses the C library's
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10"), 3),
    **dict.fromkeys(("sin", "cos", "sinh", "cosh", "arcsin", "arccos", "arcsinh", "arccosh", "hypot"), 4),
    **dict.fromkeys(("tan", "tanh", "arctan", "arctanh"), 5),
    **dict.fromkeys(("arctan2", "logaddexp", "logaddexp2"), 6),
    **dict.fromkeys(("power", "float_power", "erf"), 16),
}
# NumPy's choice between two zeros depends on the CPU, and on an element's place in the array.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin", "clip"}
NOT_UFUNCS = {
    "where": np.where,
    "clip": np.clip,
    "frexp_mantissa": lambda a: np.frexp(a)[0],
    "frexp_exponent": lambda a: np.frexp(a)[1],
    "modf_fraction": lambda a: np.modf(a)[0],
    "erf": np.vectorize(math.erf, otypes=[float]),
}


class Case(NamedTuple):
    name: str
    operands: tuple[np.dtype, ...]
    result: np.dtype

    def __str__(self):
        return f"{self.name}({', '.join(map(str, self.operands))}) -> {self.result}"


def all_cases():
    for name in sorted(NAMES - {"cast", "view", "multiply_add", *NOT_UFUNCS}):
        for loop in getattr(np, name).types:
            *operands, result = (np.dtype(np.dtype(code).name) for code in loop.replace("->", ""))
            if all(dtype in DTYPES for dtype in (*operands, result)):
                yield Case(name, tuple(operands), result)
    for source, result in itertools.product(DTYPES, repeat=2):
        yield Case("cast", (source,), result)
        if source.itemsize == result.itemsize:
            yield Case("view", (source,), result)
    for dtype in DTYPES:
        yield Case("where", (BOOL, dtype, dtype), dtype)
        yield Case("clip", (dtype,) * 3, dtype)
        if dtype.kind == "f":
            yield from (Case(name, (dtype,), dtype) for name in ("frexp_mantissa", "modf_fraction", "erf"))
            yield Case("frexp_exponent", (dtype,), np.dtype(np.int32))


CASES = list(dict.fromkeys(all_cases()))
if bench().device.platform.name == "rusticl":  # its float64 is experimental, and these built-ins miss OpenCL's bounds
    FAULTY = {"sin", "cos", "tan", "arcsin", "arctan", "expm1", "erf", "power", "float_power"}
    CASES = [case for case in CASES if case.result != FLOAT64 or case.name not in FAULTY]
if "Oclgrind" in bench().device.name:  # it goes through a double, and so rounds twice
    CASES.remove(Case("cast", (np.dtype(np.int64),), FLOAT32))


def special_values(dtype):
    if dtype.kind != "f":
        bits = 8 * dtype.itemsize
        sizes = [0, 1, 2, 3, 7, 24, 150, 1075, 2049, 65520, bits - 1, bits, 2 ** (bits - 1) - 1, 2 ** (bits - 1)]
        sizes += [2**24 + 1, 2**60 + 2**36 + 1, 2**63 + 2**39 + 1]  # just past halfway between two floats
        return np.array([each % 2**64 for size in sizes for each in (size, -size)], np.uint64).astype(dtype)
    limits = np.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 300, np.pi, np.pi / 2, 65519.999, 2.0**31, 2.0**63, 2.0**64, np.inf]
    sizes += [1 + 2.0**-11 + 2.0**-40, 2.0**-25 + 2.0**-70]  # just past halfway between two float16
    sizes += [limits.smallest_subnormal, limits.tiny, limits.max, np.log(limits.max) - 0.01, 1 - limits.epsneg]
    return np.array([np.nan, *sizes, *np.negative(sizes)]).astype(dtype)


def random_values(rng, dtype, count):
    """A mixture of any bits at all, moderate numbers and small ones."""
    if dtype == BOOL:
        return rng.random(count) < 0.5
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    moderate = rng.standard_normal(count) * rng.choice([0.01, 1, 5, 60], count)
    moderate = moderate.astype(dtype) if dtype.kind == "f" else moderate.astype(np.int64).astype(dtype)
    return np.where(rng.random(count) < 0.3, bits + dtype.type(0), moderate)  # the sum makes any NaN quiet


@np.errstate(all="ignore")
def inputs_for(operands, count=COUNT):
    rng = np.random.default_rng(15)
    specials = [special_values(dtype) for dtype in operands]
    grids = [grid.ravel() for grid in np.meshgrid(*specials)]
    if len(operands) == 3:
        grids = [rng.choice(values, count // 2) for values in specials]
    return [np.concatenate([grid, random_values(rng, grid.dtype, count - len(grid))]) for grid in grids]


def program_source(cases, target, count, *, vectorised):
    """Each distinct array of inputs, and each output, has a row of `count` ulongs to itself."""
    definitions, blocks, rows = Definitions(target), [], {}
    for index, (name, operands, result) in enumerate(cases):
        lines = []
        for variable, dtype in zip("abc", operands, strict=False):
            row = rows.setdefault((operands, variable), len(rows))
            element = f"((global const {stored_type(dtype)} *)(in + {row * count}))[x]"
            lines.append(f"const {value_type(dtype)} {variable} = {definitions.decode(dtype, element)};")
        lines.append(f"const {value_type(result)} y = {definitions.call(name, operands, result, 'abc'[: len(lines)])};")
        element = f"((global {stored_type(result)} *)(out + {index * count}))[x]"
        lines.append(f"{element} = {definitions.encode(result, 'y')};")
        blocks.append("{\n" + "\n".join(lines) + "\n}\n")
    loop = f"#pragma clang loop vectorize(assume_safety)\nfor (long x = 0; x < {count}; x++)"
    body = "".join(loop + block for block in blocks) if vectorised else f"long x = get_global_id(0);\n{''.join(blocks)}"
    kernel = f"kernel void formulas(global const ulong *restrict in, global ulong *restrict out) {{\n{body}}}"
    return f"#pragma OPENCL FP_CONTRACT OFF\n{definitions.source}{kernel}", list(rows)


def compute(cases, inputs, target=None, *, vectorised=False):
    """The device's result for each case. `inputs` has the arrays for each tuple of operands."""
    target, context, queue = target or bench().target, bench().context, bench().queue
    count = len(inputs[cases[0].operands][0])
    source, rows = program_source(cases, target, count, vectorised=vectorised)
    program = load_program(target, source, name="Formulas", options=options(target))
    built = build(context, program.source, list(program.options), quirks_of(bench().device))
    data = b"".join(inputs[operands]["abc".index(name)].tobytes().ljust(8 * count) for operands, name in rows)
    outputs = np.empty((len(cases), 8 * count), np.uint8)
    buffers = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data), cl.Buffer(context, 0, outputs.nbytes)
    kernel = cl.Kernel(built, "formulas")
    kernel.set_args(*buffers)
    # In groups of one, PoCL spends no time on vectorising across work-items.
    cl.enqueue_nd_range_kernel(queue, kernel, (1 if vectorised else count,), (1,) if bench().target.is_cpu else None)
    cl.enqueue_copy(queue, outputs, buffers[1])
    return [row.view(case.result)[:count] for case, row in zip(cases, outputs, strict=True)]


def float_to_integer(values, dtype):
    """Through int32 if that holds the dtype, or else int64. NaN and what does not fit become that type's lowest."""
    lowest = -(2**31) if np.can_cast(dtype, np.int32) else -(2**63)
    beyond = 2**64 if dtype == np.uint64 else -lowest
    too_high = 0 if dtype == np.uint64 else lowest
    whole = [too_high if each >= beyond else int(each) if each >= lowest else lowest for each in values.tolist()]
    return np.array([each % 2**64 for each in whole], np.uint64).astype(dtype)


def expected(case, arrays):
    """NumPy's result, which for a formula that is not exact has more bits than the dtype."""
    name, (source, *_), result = case
    if name == "view":
        return arrays[0].view(result)
    if name == "cast":
        is_truncated = source.kind == "f" and result.kind in "iu"
        return float_to_integer(arrays[0], result) if is_truncated else arrays[0].astype(result)
    function = NOT_UFUNCS.get(name) or getattr(np, name)
    if name in ULPS and source.kind == "f":
        precise = function(*(array.astype(np.longdouble if source == FLOAT64 else np.float64) for array in arrays))
        return np.where(np.isfinite(arrays[0]), precise, function(*arrays))  # glibc's powl errs on -inf
    if name == "power" and source.kind == "i":  # NumPy refuses a negative exponent
        return np.power(*(array.view(f"u{source.itemsize}") for array in arrays)).view(source)
    if name == "reciprocal" and source.kind != "f":  # that of 0 is undefined
        return np.where(arrays[0] == 0, 0, np.reciprocal(arrays[0]))
    return function(*arrays)


def errors_in_ulps(case, got, wanted):
    limits = np.finfo(case.result)
    # The sum in logaddexp may cancel, in NumPy as well.
    size = np.clip(abs(wanted), 1 if case.name.startswith("logaddexp") else limits.tiny, limits.max)
    return abs(got - wanted) / np.ldexp(wanted.dtype.type(limits.eps), np.frexp(size)[1] - 1)


def has_subnormals(dtype):
    return dtype != FLOAT32 or bench().device.single_fp_config & cl.device_fp_config.DENORM


@np.errstate(all="ignore")
def mismatches(case, arrays, got):
    """A line for each of the first few wrong elements."""
    wanted = expected(case, arrays)
    rounded = wanted.astype(case.result)
    if case.result == BOOL:
        is_right = got.view(np.uint8) == (rounded.view(np.uint8) != 0)
    elif case.name == "view":
        is_right = got.view(f"u{got.itemsize}") == rounded.view(f"u{got.itemsize}")
    else:
        is_right = got == rounded
    if case.result.kind == "f" and case.name != "view":
        if case.name in ULPS:
            is_right |= errors_in_ulps(case, got, wanted) <= (0.51 if case.result == FLOAT16 else ULPS[case.name])
        # NumPy's versions disagree on float16's nextafter(0.0, -0.0).
        if case.name not in EITHER_ZERO and (case.name, case.result) != ("nextafter", FLOAT16):
            is_right &= (wanted != 0) | ((got == 0) & (np.signbit(got) == np.signbit(wanted)))
        is_right |= np.isnan(got) & np.isnan(wanted)
    for array in (*arrays, rounded):
        if not has_subnormals(array.dtype):
            is_right |= (array != 0) & (abs(array) < np.finfo(FLOAT32).tiny)
    wrong = np.flatnonzero(~is_right)[:3]
    return [f"{case} of {[array[i].item() for array in arrays]} is {got[i]}, not {rounded[i]}" for i in wrong]


def assert_match_numpy(cases, target=None, *, inputs=None, vectorised=False):
    inputs = inputs or {operands: inputs_for(operands) for operands in {case.operands for case in cases}}
    results = compute(cases, inputs, target, vectorised=vectorised)
    lines = [
        line for case, got in zip(cases, results, strict=True) for line in mismatches(case, inputs[case.operands], got)
    ]
    assert not lines, "\n".join(lines)


def cases_of(*names):
    return [case for case in CASES if case.operands[0].name in names]


def without(*features):
    return dataclasses.replace(bench().target, features=bench().target.features - set(features))


GROUPS = {
    "signed": cases_of("int8", "int16", "int32", "int64"),
    "unsigned": cases_of("bool", "uint8", "uint16", "uint32", "uint64"),
    **{dtype.name: cases_of(dtype.name) for dtype in DTYPES if dtype.kind == "f"},
}
needs_avx2 = pytest.mark.skipif("avx2" not in bench().target.features, reason="the formulas are the portable ones")


@pytest.mark.mostly_slow
@pytest.mark.parametrize("group", GROUPS)
def test_formulas_match_numpy(group):
    assert_match_numpy(GROUPS[group])


@pytest.mark.slow
@needs_avx2
@pytest.mark.parametrize("group", GROUPS)
def test_formulas_match_numpy_in_vectorised_loops(group):
    assert_match_numpy(GROUPS[group], vectorised=True)


@pytest.mark.slow
@needs_avx2
@pytest.mark.parametrize("group", GROUPS)
def test_portable_formulas_match_numpy(group):
    assert_match_numpy(GROUPS[group], without("avx2", "exact_divide_sqrt"))


@needs_avx2
def test_whole_powers_and_logarithms_are_exact_on_a_cpu():
    """A result just below a whole number would be cast to the one before."""
    bases, exponents = np.array([(a, b) for a in range(1, 256) for b in range(24) if a**b < 2**24], float).T
    cases, inputs = [], {}
    for dtype in (FLOAT32, FLOAT64):
        cases += [Case(name, (dtype,) * getattr(np, name).nin, dtype) for name in ("power", "log2", "log10", "cbrt")]
        inputs |= {(dtype,): [(bases**exponents).astype(dtype)], (dtype,) * 2: np.array([bases, exponents], dtype)}
    for power, log2, log10, cbrt in np.reshape(compute(cases, inputs), (2, 4, -1)):
        np.testing.assert_array_equal(power, bases**exponents)
        np.testing.assert_array_equal(log2[bases == 2], exponents[bases == 2])
        np.testing.assert_array_equal(log10[bases == 10], exponents[bases == 10])
        np.testing.assert_array_equal(cbrt[exponents == 3], bases[exponents == 3])


def test_every_float16_is_moved_unchanged_and_every_tie_rounds_to_even():
    halves = np.arange(2**16, dtype=np.uint16).view(FLOAT16)
    with np.errstate(all="ignore"):
        ties = (halves.astype(FLOAT32) + np.roll(halves, 1)) / 2
    cases = [Case("view", (FLOAT16,), np.dtype(np.uint16)), Case("cast", (FLOAT32,), FLOAT16)]
    cases += [Case("cast", (FLOAT16,), FLOAT32), Case("spacing", (FLOAT16,), FLOAT16)]
    assert_match_numpy(cases, inputs={(FLOAT16,): [halves], (FLOAT32,): [ties]})


def test_any_byte_but_zero_is_true_and_complex_numbers_are_moved():
    complex64 = np.dtype(np.complex64)
    flags, numbers = np.uint8([0, 1, 2, 255]).view(BOOL), np.complex64([1 + 2j, 3j, -4, np.inf])
    cases = [Case("cast", (BOOL,), complex64), Case("where", (BOOL, complex64, complex64), complex64)]
    cast, chosen = compute(cases, {cases[0].operands: [flags], cases[1].operands: [flags, numbers, -numbers]})
    assert cast.tolist() == [0, 1, 1, 1]
    assert chosen.tolist() == [-1 - 2j, 3j, -4, np.inf]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_the_rule_for_casts_is_numpys_wherever_that_is_defined(dtype):
    values = np.array([0, 0.9, -0.9, 100.5, np.iinfo(dtype).min, np.iinfo(dtype).max * 0.999])
    np.testing.assert_array_equal(float_to_integer(values, np.dtype(dtype)), values.astype(dtype))


def test_every_real_ufunc_with_one_output_has_a_formula():
    ufuncs = {
        each for each in vars(np).values() if isinstance(each, np.ufunc) and each.nout == 1 and not each.signature
    }
    assert {ufunc.__name__ for ufunc in ufuncs} - NAMES == {"isnat"}


@pytest.mark.parametrize("features", [(), ("avx2",), ("exact_divide_sqrt",)])
def test_a_target_without_float64_is_given_no_double(features):
    cases = [case for case in CASES if FLOAT64 not in (*case.operands, case.result)]
    source, _ = program_source(cases, Target(features=frozenset(features)), 1, vectorised=False)
    assert "double" not in source


def test_a_program_has_only_the_functions_that_it_calls():
    definitions, int32 = Definitions(Target(kind="gpu")), np.dtype(np.int32)
    assert definitions.call("add", [FLOAT32] * 2, FLOAT32, ["x", "y"]) == "x + y"
    assert definitions.call("arctan2", [FLOAT32] * 2, FLOAT32, ["x", "y"]) == "atan2(x, y)"
    assert definitions.source == ""
    assert definitions.call("square", [int32], int32, ["x"]) == "square_int(x)"
    assert definitions.call("multiply", [int32] * 2, int32, ["x", "y"]) == "multiply_int(x, y)"
    assert [line.split("(")[0] for line in definitions.source.splitlines()] == [
        "INLINE int multiply_int",
        "INLINE int square_int",
    ]


def test_a_dtype_without_the_formula_is_refused():
    complex64 = np.dtype(np.complex64)
    with pytest.raises(NotImplementedError, match="no formula add for complex64"):
        Definitions(Target()).call("add", [complex64] * 2, complex64, ["x", "y"])


def test_only_short_formulas_are_cheap():
    assert is_cheap("add", FLOAT32)
    assert not is_cheap("add", FLOAT16)
    assert not is_cheap("exp", FLOAT32)
