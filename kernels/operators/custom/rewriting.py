"""Adapts a user's kernels to batches. Where there is any doubt, the source stays as it is.

OpenCL's own way to point into a buffer is a sub-buffer. On NVIDIA one costs twice as much as a launch, and on any
driver a launch that has one may overlap no other. So each kernel gains a last parameter, with an offset for each of its
pointers. A short kernel that knows only `get_global_id(0)` also gains a *table kernel*, which runs it for many jobs.
"""

import re
from functools import lru_cache

from clspool.kernels.authoring.program import Program
from clspool.kernels.operators.custom.source import HIDDEN_POINTER, code_of

OFFSETS = "clspool_offsets"  # the added parameter, a ulong16. Its last lane is set in a dry run
MAX_OFFSETS = 15
# A pointer parameter that is given an offset is renamed like this, with its lane of the offsets and its own name.
OFFSET_POINTER = re.compile(r"clspool_(\d+)_(\w+)")

_LONGEST_SHARED = 2000  # characters of code, since some drivers compile the kernel again for its table kernel
_DEFINITION = re.compile(
    r"\b(?:__)?kernel\s+(?:__attribute__\s*\(\([^;{]*?\)\)\s*)?void\s+(\w+)\s*\(([^()#\\]*)\)\s*\{"
)
_DECLARATION = re.compile(r"([\w\s*]*[\s*])(\w+)\s*")
_GLOBAL_POINTER = re.compile(r"[\w\s]*\b(?:__)?global\b[\w\s]*\*[\w\s]*")
_FIRST_ID = re.compile(r"\bget_global_id\s*\(\s*0\s*\)")
# Whatever could tell a work-item about its grid or its group, or could hide such a thing.
_KNOWS_ITS_GRID = re.compile(
    r"\bget_|barrier|_group_|\blocal\b|\basm\b|\b__(?!(?:global|kernel|private|constant)\b)|##|\\|\b(?:include|import)\b"
    r"|\b(?:intel|amd|arm|qcom|enqueue)_|#\s*undef"
)


def table_kernel_name(kernel: str) -> str:
    return f"clspool_table_{kernel}"


@lru_cache(maxsize=256)
def can_share_launch(program: Program, kernel: str) -> bool:
    """Whether `rewritten` gives the kernel a table kernel."""
    code = code_of(program.source)
    text = _FIRST_ID.sub("", " ".join([code, *program.options]).replace("-D", "\n#define "))
    if len(" ".join(code.split())) > _LONGEST_SHARED or _KNOWS_ITS_GRID.search(text):
        return False
    # The table kernel comes last, where its types must still mean the same.
    return not HIDDEN_POINTER.search(text) and any(
        _is_unconditional(code[: match.start()]) and not re.search(r"#\s*define", code[match.start() :])
        for match in _definitions(code)
        if match[1] == kernel and _table_kernel(match)
    )


def rewritten(program: Program) -> str:
    """Every line keeps its number."""
    source, tables = program.source, ""
    for match in reversed(_definitions(code_of(source))):
        source = source[: match.start(2)] + _with_offsets(match) + source[match.end() :]
        if can_share_launch(program, match[1]):
            tables += _table_kernel(match)
    return source + tables


def _definitions(code: str) -> list[re.Match[str]]:
    """The kernels with plain parameters, which nothing else in the source declares or calls."""
    return [
        match
        for match in _DEFINITION.finditer(code)
        if len(re.findall(rf"\b{match[1]}\s*\(", code)) == 1
        and all(map(_DECLARATION.fullmatch, match[2].split(",")))
        and not re.match(r"\s*(?:#|_Pragma)", code[match.end() :])  # some pragmas must come first in a block
        and 0 < match[2].count("*") < MAX_OFFSETS
    ]


def _is_unconditional(before: str) -> bool:
    return len(re.findall(r"#\s*if", before)) == len(re.findall(r"#\s*endif", before))


def _parameters(definition: re.Match[str]) -> list[tuple[str, str]]:
    """The type and name of each."""
    matches = map(_DECLARATION.fullmatch, definition[2].split(","))
    return [(match[1], match[2]) for match in matches if match]


def _with_offsets(definition: re.Match[str]) -> str:
    """The definition from its first parameter to its opening brace, and the statements that apply the offsets."""
    parameters, statements = [], list[str]()
    for kind, name in _parameters(definition):
        if _GLOBAL_POINTER.fullmatch(kind):
            lane = len(statements)
            renamed, own = f"clspool_{lane}_{name}", " ".join(kind.split())
            statements.append(f" {own} {name} = (__global void *)((__global char *){renamed} + {OFFSETS}.s{lane:x});")
            name = renamed
        parameters.append(kind + name)
    if not re.search(r"barrier|_group_|include", definition.string):  # PoCL has mishandled returns before barriers
        statements.append(f" if ({OFFSETS}.sf) return;")
    head = f"{','.join(parameters)}, ulong16 {OFFSETS}) {{"
    lines = definition.string.count("\n", definition.start(2), definition.end()) - head.count("\n")
    return head + "".join(statements) + "\n" * lines


def _table_kernel(definition: re.Match[str]) -> str:
    """A job's row has 8 bytes for its global size, and 8 for each parameter: a pointer's offset, or a value."""
    buffers, arguments = list[str](), []
    for column, (kind, _) in enumerate(parameters := _parameters(definition), 1):
        if _GLOBAL_POINTER.fullmatch(kind):
            lane = len(buffers)
            buffers.append(f"__global char *clspool_{lane}_buffer, ")
            arguments.append(f"(__global void *)(clspool_{lane}_buffer + {OFFSETS}.s{lane:x} + clspool_row[{column}])")
        elif re.search(r"\*|private|image\w+_t|sampler_t", kind):
            return ""
        else:
            arguments.append(f"*(__global {' '.join(kind.split())} *)(clspool_row + {column})")
    lane = len(buffers)
    return f"""

__kernel void {table_kernel_name(definition[1])}(
    {"".join(buffers)}__global char *clspool_{lane}_table, ulong16 {OFFSETS}
) {{
    __global ulong *clspool_row = (__global ulong *)(clspool_{lane}_table + {OFFSETS}.s{lane:x});
    clspool_row += get_global_id(1) * {1 + len(parameters)};
    if ({OFFSETS}.sf) return;
    if (get_global_id(0) < clspool_row[0]) {definition[1]}({", ".join(arguments)}, (ulong16)0);
}}
"""
