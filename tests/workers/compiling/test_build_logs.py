import numpy as np
import pytest

from clspool import kernels as k
from clspool.errors import BuildError
from clspool.kernels.planning.plan import Launch
from clspool.workers.compiling.build_logs import explain_failure
from tests.kernels.harness import bench, run


def failure(source, *options):
    op = k.CustomKernel(source, "f", outputs=k.TensorInfo(1, "int32"), options=options)
    with pytest.raises(BuildError) as caught:
        run(op)
    return str(caught.value)


def test_errors_are_shown_at_the_line_that_the_user_wrote():
    source = "// Fills.\nkernel void f(global int *out) {\n    out[0] = misspelt;\n}\n"
    assert failure(source).splitlines() == [
        "CustomKernel did not compile:",
        "line 3:14: use of undeclared identifier 'misspelt'",
        "        out[0] = misspelt;",
        "                 ^",
    ]


def test_the_prelude_of_a_full_operator_does_not_shift_its_lines():
    source = "kernel void f(TENSOR(int, out)) {\n    *DATA(out, 0) = misspelt;\n}"
    program = k.load_program(bench().target, source, name="Mine", defines={"TAPS": 5})
    with pytest.raises(BuildError, match="Mine did not compile:\nline 2:21: use of undeclared"):
        bench().programs.kernels([Launch(program, "f", (1,), None, ())])


def test_an_error_in_a_header_names_the_header(tmp_path):
    (tmp_path / "helpers.h").write_text("\nint helper(void) { return misspelt; }\n")
    message = failure('#include "helpers.h"\nkernel void f(global int *out) {}', "-I", str(tmp_path))
    assert "helpers.h:2:27: use of undeclared identifier 'misspelt'" in message


def test_a_source_without_kernels_says_so():
    for source in ("", "// Größe\nint helper(void) { return 1; }"):
        assert "no kernel named 'f'; its source declares none" in failure(source)


def test_a_bad_option_is_named():
    assert "-nonsense" in failure("kernel void f(global int *out) {}", "-nonsense")


def test_options_reach_the_compiler():
    source = "kernel void f(global int *out) { out[0] = VALUE; }"
    op = k.CustomKernel(source, "f", outputs=k.TensorInfo(1, np.int32), options="-DVALUE=7")
    assert run(op).tolist() == [7]


def test_a_flood_of_errors_is_cut_short():
    lines = [f"out[0] = misspelt{number};" for number in range(15)]
    message = failure("\n".join(["kernel void f(global int *out) {", *lines, "}"]))
    assert message.count("undeclared") == 10
    assert message.endswith("and 5 more")


def test_a_log_in_an_unknown_form_is_shown_whole():
    message = "clBuildProgram failed\n\nBuild on <device>:\n\nE42 in statement 7\n\n(options: -w)"
    assert explain_failure(k.Program("", name="mine"), message) == "mine did not compile:\nE42 in statement 7"
