"""A `Path` as the source, with its headers."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from clspool import kernels as k
from clspool.errors import BuildError, InvalidJobError

KERNEL = "kernel void f(global int *x) { x[0] = VALUE; }\n"


@pytest.fixture
def make(tmp_path):
    def make(files, **keywords):
        for name, text in files.items():
            (path := tmp_path / "my kernels" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return k.CustomKernel(tmp_path / "my kernels/main.cl", "f", arguments={"x": k.InOut()}, **keywords)

    return make


def value_of(engine, op):
    return engine.run(op, np.int32([0]))[0]


@pytest.mark.parametrize(
    "files",
    [
        {"main.cl": b"\xef\xbb\xbf// caf\xe9\r\n#define VALUE \\\r\n 7\r\n" + KERNEL.encode()},
        {
            "main.cl": '#include "a/b.h"\n' + KERNEL,
            "a/b.h": '#include "c.h"',
            "a/c.h": "#include <d.h>",
            "d.h": "#define VALUE 7",
        },
        {"main.cl": '#define VALUE 7\n # include "body.cl" /* the\nkernel */\n', "body.cl": KERNEL},
        {"main.cl": '#include "a.h"\n#include "a.h"\n' + KERNEL, "a.h": "#pragma once\nenum { VALUE = 7 };"},
        {
            "main.cl": '#if 0\n#include "a.h"\n#include "absent.h"\n#endif\n#include "a.h"\n' + KERNEL,
            "a.h": "#pragma once\nenum { VALUE = 7 };",
        },
        {
            "main.cl": '#include "a.h"\n' + KERNEL,
            "a.h": '#ifndef A\n#define A\n#include "b.h"\nenum { VALUE = B + 1 };\n#endif\n',
            "b.h": '#include "a.h"\nenum { B = 6 };',
        },
        {
            "main.cl": 'enum { VALUE = 1\n#include "a.h"\n#include "a.h"\n};\n// #include "main.cl"\n' + KERNEL,
            "a.h": "+ 3",
        },
    ],
    ids=["as Windows saves it", "folders", "kernel in a header", "once", "conditions", "a cycle", "twice"],
)
def test_the_operator_needs_no_file_once_it_is_made(one_engine, make, tmp_path, files):
    op = pickle.loads(pickle.dumps(make(files)))
    shutil.rmtree(tmp_path / "my kernels")
    assert value_of(one_engine, op) == 7


def test_the_compiler_finds_the_headers_that_are_not_written_in(engine, make, tmp_path):
    (tmp_path / "other.h").write_text("#define OTHER 3")
    files = {
        "main.cl": '#define NAME "a.h"\n#include NAME\n#include "other.h"\n' + KERNEL,
        "a.h": "#define VALUE 4 + OTHER",
    }
    assert value_of(engine, make(files, options=["-I", str(tmp_path)])) == 7


def test_headers_are_searched_as_a_compiler_would(one_engine, make, tmp_path):
    files = {
        "main.cl": '#include "a/a.h"\n#include "b.h"\n#include <c.h>\n#undef C\n#undef HAS_C\n#include <c.h>\n'
        + KERNEL,
        "a/a.h": '#if 0\n#include <stdio.h>\n#endif\n#include "../once.h"',
        "once.h": "#pragma once\nenum { ONCE = 1 };\n#define VALUE ONCE + B + C",
        "a/b.h": "#define B 100",
        "c.h": "#define C 100",
        "given/b.h": '#include "once.h"\n#define B 2',
        "given/c.h": "#ifndef HAS_C\n#define HAS_C\n#define C 4\n#endif",
    }
    assert value_of(one_engine, make(files, options=["-I", str(tmp_path / "my kernels/given")])) == 7


def test_a_header_beside_the_source_comes_before_one_in_the_working_folder(one_engine, make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.h").write_text("#define VALUE 1")
    make({"main.cl": '#include "a.h"\n' + KERNEL, "a.h": "#define VALUE 7"})
    assert value_of(one_engine, k.CustomKernel(Path("my kernels/main.cl"), "f", arguments={"x": k.InOut()})) == 7


def test_an_operator_that_is_made_after_an_edit_is_a_new_one(one_engine, make):
    first = make({"main.cl": '#include "a.h"\n' + KERNEL, "a.h": "#define VALUE 1"})
    assert first == make({})
    second = make({"a.h": "#define VALUE 2"})
    assert (value_of(one_engine, first), value_of(one_engine, second)) == (1, 2)


def test_headers_that_all_include_each_other_are_written_in_once(one_engine, make):
    includes = "".join(f'#include "{number}.h"\n' for number in range(40))
    files = {f"{n}.h": f"#ifndef H{n}\n#define H{n}\n{includes}enum {{ V{n} }};\n#endif" for n in range(40)}
    assert value_of(one_engine, make(files | {"main.cl": includes + "#define VALUE V39 + 7\n" + KERNEL})) == 7


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"main.cl": '#include "a.h"\n\n' + KERNEL, "a.h": "\n\n\n"}, "main.cl:3:39"),
        ({"main.cl": '#if 0\n#include "a.h"\n#endif\n' + KERNEL, "a.h": "\n\n\n"}, "main.cl:4:39"),
        ({"main.cl": '\n\n\n#include "lib/a.h"\n', "lib/a.h": "#pragma once\n" + KERNEL}, "lib/a.h:2:39"),
    ],
)
def test_a_build_error_names_the_users_file_and_shows_the_line(engine, make, files, place):
    with pytest.raises(BuildError) as caught:
        value_of(engine, make(files))
    assert f"my kernels/{place}: use of undeclared identifier 'VALUE'\n    {KERNEL}" in str(caught.value)


def test_a_file_that_cannot_be_read_is_refused(make):
    for files, message in ({}, "No such file.*main.cl"), ({"main.cl": KERNEL.encode("utf-16")}, "not text in UTF-8"):
        with pytest.raises(InvalidJobError, match=f"cannot read its source.*{message}"):
            make(files).validate(k.TensorInfo(1, "int32"))
    with pytest.raises(InvalidJobError, match=r"for a file, pass Path\('main.cl'\)"):
        k.CustomKernel("main.cl", "f", arguments={"x": k.InOut()}).validate(k.TensorInfo(1, "int32"))
