"""Headers are read when an operator is made, and mean what they would to a compiler."""

import pickle
import shutil
from pathlib import Path

import pytest

import clspool
from clspool import kernels as k
from clspool.errors import BuildError
from clspool.kernels.authoring.headers import inline_headers
from clspool.kernels.planning.plan import Launch
from tests.kernels.harness import bench, run

KERNEL = "\nkernel void f(global int *out) { *out = VALUE; }\n"


@pytest.fixture(autouse=True)
def work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def operator(source, *options):
    return k.CustomKernel(source + KERNEL, "f", outputs=k.TensorInfo(1, "int32"), options=options)


def guarded(name, text):
    return f"// About {name}.\n#ifndef {name}_H\n#define {name}_H\n{text}\n#endif\n"


def test_an_operator_keeps_the_headers_that_it_was_made_with():
    write({"lib/outer.h": '#include "sub/inner.h"', "lib/sub/inner.h": "#define VALUE 2"})
    old = operator("#include <outer.h>", "-Ilib")
    assert old == operator("#include <outer.h>", "-Ilib")
    write({"lib/sub/inner.h": "#define VALUE 3"})
    new = pickle.loads(pickle.dumps(operator("#include <outer.h>", "-Ilib")))
    shutil.rmtree("lib")
    with clspool.open_blocking(isolate=True) as engine:
        assert [engine.run(each).item() for each in (old, new, old)] == [2, 3, 2]


def test_a_header_may_be_written_after_the_operator_is_made():
    op = operator('#include "late.h"', "-I", "lib")
    write({"lib/late.h": "#define VALUE 4"})
    assert run(op).item() == 4


@pytest.mark.parametrize(
    ("options", "others"),
    [
        (["-I", "my - lib"], ()),
        (["-Imy - lib", "-DA"], ("-DA",)),
        (["-I my - lib"], ()),
        (['-DA -I "my - lib" -I other -w'], ("-DA   -w",)),
        (["-I", "'my - lib'"], ()),
        ([r"-Iother -I ./my\ -\ lib/ -DA=B-I"], ("-DA=B-I",)),
    ],
)
def test_an_include_folder_may_be_written_in_any_way(options, others):
    write({"my - lib/a.h": "found"})
    inlined = inline_headers('#include "a.h"', options)
    assert "\nfound\n" in inlined.source
    assert inlined.options == others


CASES = {
    "beside the includer, then the working folder, then -I": (
        {
            "lib/a.h": '#include "b.h"\n#include <c.h>\n#define VALUE B + C',
            "lib/b.h": "#define B 3",
            "lib/c.h": "#define C 0",
            "b.h": "#define B 0",
            "c.h": "#define C 4",
        },
        '#include "a.h"',
    ),
    "guards in a circle, and #pragma once by two paths": (
        {
            "a.h": guarded("A", '#include "lib/b.h"\nint a(void) { return b() + 4; }'),
            "lib/b.h": '#pragma once\n#include "a.h"\n#include "b.h"\nint b(void) { return 3; }',
        },
        '#include "a.h"\n#include "lib/../lib/b.h"\n#include "a.h"\n#define VALUE a()',
    ),
    "a header that is first included in a branch not taken": (
        {"a.h": '#pragma once\n#include "b.h"', "b.h": guarded("B", "#define VALUE 7")},
        '#ifdef __CUDACC__\n#include <cuda.h>\n#include "a.h"\n#else\n#include "a.h"\n#endif',
    ),
    "a guard that is set by hand, and one that is cleared": (
        {"a.h": guarded("A", '#include "b.h"'), "b.h": guarded("B", "+ 3")},
        '#if 1\n#define A_H\n#endif\nenum { VALUE = 1\n#include "a.h"\n#include "b.h"\n#undef B_H\n#include "b.h"\n};',
    ),
    "a fallback for a macro that the compiler has": (
        {"a.h": guarded("A", "#define VALUE 7")},
        '#ifndef M_PI_F\n#define M_PI_F 3.14f\n#include "a.h"\n#endif\n#include "a.h"',
    ),
    "a header that includes itself as a template": (
        {"a.h": '#ifndef N\n#define N 3\n#include "a.h"\n#undef N\n#define N 4\n#include "a.h"\n#else\n+ N\n#endif'},
        'enum { VALUE = 0\n#include "a.h"\n};',
    ),
    "comments, continued lines and files from Windows": (
        {"a.h": b"\xef\xbb\xbf// Gr\xf6\xdfe\r\n#define VALUE \\ \r\n 7 \\", "bad.h": "*/\n#error"},
        '/*\n#include "bad.h"\n*/\n// \\\n#include "bad.h"\n#define S "/*"\n/* */ # include \\\n "a.h" /*\n*/',
    ),
    "__has_include": (
        {"lib/a.h": ""},
        '#if __has_include("a.h") && !__has_include(<none.h>)\n#define VALUE 7\n#endif',
    ),
    "a computed name that depends on a condition": (
        {"lib/a.h": "#define VALUE 7", "lib/b.h": "#define VALUE 0"},
        '#if __OPENCL_VERSION__ > 1\n#define NAME "a.h"\n#else\n#define NAME <b.h>\n#endif\n#include NAME',
    ),
    "a computed name that is joined from an option": (
        {"lib/taps_5.h": "#define VALUE 7"},
        "#define S_(x) #x\n#define S(x) S_(x)\n#define J_(a, b) a ## b\n#define J(a, b) J_(a, b)\n"
        "#include S(lib/J(taps_, TAPS).h)",
    ),
}


@pytest.mark.parametrize(("files", "source"), CASES.values(), ids=CASES)
def test_headers_mean_what_they_would_to_the_compiler(files, source):
    write(files)
    op = operator(source, "-I", "lib", "-DTAPS=5")
    for name in files:
        Path(name).unlink()
    assert run(op).item() == 7


def test_the_drivers_own_headers_are_left_to_it():
    assert run(operator("#include <pyopencl-complex.h>\n#define VALUE cfloat_new(7, 0).real")).item() == 7


@pytest.mark.parametrize("protect", [guarded, lambda name, text: f"#pragma once\n{text}"])
def test_headers_that_all_include_each_other_are_copied_once(protect):
    includes = "".join(f'#include "{index}.h"\n' for index in range(20))
    write({f"{index}.h": protect(f"H{index}", f"{includes}int f{index}(void);") for index in range(20)})
    source = inline_headers(includes, ()).source
    assert source.count("(void)") == 20
    assert "#error" not in source


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('#include "good.h"\n#if 0\n#include "good.h"\n#endif\nenum { a=oops };', "line 5:10: .*oops'\n    enum {"),
        ('#include "good.h"\n#include "none.h"', 'line 2:10: .*none.h.* not found\n    #include "none.h"'),
        ('#include "bad.h"', "/my lib/bad.h:3:10: .*oops"),
        ('#include "endless.h"', "included too deeply"),
    ],
)
def test_a_build_error_points_at_the_users_file_and_line(source, message):
    bad = '#pragma once\n#include "good.h"\nenum { a=oops };'
    write({"my lib/good.h": "\n" * 9, "my lib/bad.h": bad, "endless.h": '#include "endless.h"'})
    with pytest.raises(BuildError, match=message):
        run(operator(source, "-I", "my lib", "-DVALUE=1"))


def test_load_program_reads_the_users_files_each_time():
    def load():
        return k.load_program(bench().target, Path("f.cl"), name="Mine", defines={"H": "<a.h>"}, options=("-Imy lib",))

    write({"f.cl": "#include H" + KERNEL, "my lib/a.h": "#define VALUE 1"})
    first = load()
    write({"my lib/a.h": "#define VALUE oops"})
    assert load() != first
    write({"f.cl": "#include H\n" + KERNEL})
    with pytest.raises(BuildError, match=r"Mine did not compile:\nline 3:.*oops"):
        bench().programs.kernel(Launch(load(), "f", (1,), None, ()))
