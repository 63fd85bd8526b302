"""No cache hides an edit of a header, however it is included."""

import pickle
from pathlib import Path

import pytest

import clspool
from clspool import kernels as k
from clspool.errors import BuildError
from clspool.kernels.authoring.headers import find_headers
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


@pytest.mark.mostly_slow
@pytest.mark.parametrize("isolate", [False, True])
def test_an_operator_made_after_an_edit_uses_the_new_header(isolate):
    write({"my lib/outer.h": '#include "sub/inner.h"'})
    with clspool.open_blocking(isolate=isolate) as engine:
        for value in (2, 3, 2):
            write({"my lib/sub/inner.h": f"#define VALUE {value}"})
            op = operator("#include <outer.h>", "-Imy lib")
            assert op == operator("#include <outer.h>", "-Imy lib")
            assert engine.run(pickle.loads(pickle.dumps(op))).item() == value


def test_a_restored_header_does_not_get_the_build_from_in_between():
    write({"a.h": "#define VALUE 2", "other.h": "#define VALUE 3"})
    first = operator('#include "a.h"')
    Path("a.h").rename("kept.h")
    Path("other.h").rename("a.h")
    with clspool.open_blocking() as engine:
        assert engine.run(first).item() == 3
        Path("kept.h").replace("a.h")
        assert engine.run(operator('#include "a.h"')).item() == 2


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
    headers = find_headers('#include "a.h"', options)
    assert headers.text == "found"
    assert headers.options[:-1] == (f"-I{Path.cwd()}", f"-I{Path.cwd()}/my - lib", *others)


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
        {"a.h": b"\xef\xbb\xbf// Gr\xf6\xdfe\r\n#define VALUE \\ \r\n 7", "bad.h": "*/\n#error"},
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
    "a computed name with any suffix, from a variadic macro": (
        {"lib/sub/a.txt": "#define VALUE 7"},
        "#define S(...) #__VA_ARGS__\n#include S(sub/a.txt)",
    ),
    "__has_include of a macro": (
        {"lib/a.h": ""},
        '#define NAME "a.h"\n#if __has_include(NAME)\n#define VALUE 7\n#else\n#define VALUE 0\n#endif',
    ),
    "a condition on the compiler's macro that looks like a guard": (
        {"a.h": "#ifndef __OPENCL_VERSION__\n#define __OPENCL_VERSION__\n#else\n+ 3\n#endif"},
        'enum { VALUE = 1\n#include "a.h"\n#include "a.h"\n};',
    ),
    "#include_next": ({"a.h": "#include_next <a.h>", "lib/a.h": "#define VALUE 7"}, "#include <a.h>"),
    "#import": ({"lib/a.h": "enum { VALUE = 7 };"}, '#import "a.h"\n#import "a.h"'),
    "comments inside the directive": ({"lib/a.h": "#define VALUE 7"}, '#/**/include/* "b.h" */"a.h"'),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("files", "source"), CASES.values(), ids=CASES)
def test_a_header_is_included_and_its_edit_is_seen(files, source):
    def make():
        return operator(source, "-I", "lib", "-DTAPS=5")

    write(files)
    assert run(make()).item() == 7
    for name in files:
        before = make()
        Path(name).write_bytes(Path(name).read_bytes() + b"\n")
        assert make() != before, name


def test_a_file_that_nothing_includes_is_not_watched():
    write({"a.h": "// Remember to include b.h"})
    before = operator('#include "a.h"')
    write({"b.h": ""})
    assert operator('#include "a.h"') == before


def test_the_drivers_own_headers_are_left_to_it():
    assert run(operator("#include <pyopencl-complex.h>\n#define VALUE cfloat_new(7, 0).real")).item() == 7


def test_headers_that_all_include_each_other_are_read_once():
    includes = "".join(f'#include "../lib/{index}.h"\n' for index in range(20))
    write({f"lib/{index}.h": f"{includes}int f{index}(void);" for index in range(20)})
    assert find_headers(includes, ["-Ilib"]).text.count("(void)") == 20


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('#include "good.h"\n#if 0\n#include "good.h"\n#endif\nenum { a=oops };', "line 5:10: .*oops.*\n    enum {"),
        ('#include "good.h"\n#include "none.h"', 'line 2:10: .*none.h.* not found\n    #include "none.h"'),
        ('#include "bad.h"', "/my lib/bad.h:3:10: .*oops"),
        ('#include "endless.h"', "nested too deeply"),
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
        bench().programs.kernels([Launch(load(), "f", (1,), None, ())])
