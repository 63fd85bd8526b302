"""What can be learnt about a user's kernel before any compiler has seen it."""

import re
from functools import lru_cache

COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)

_COMMENT_OR_LITERAL = re.compile(rf""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|{COMMENT.pattern}""", re.DOTALL)
_KERNEL = re.compile(r"\b(?:__)?kernel\b[^;{]*?\bvoid\s+(\w+)\s*\(")
_READ_ONLY = re.compile(r"[\w\s]*\b(?:const|constant|__constant)\b[\w\s]*\*[\w\s]*?(\w+)\s*")
_NO_POINTER = re.compile(
    r"[\w\s]*\b(?:(?:u?(?:char|short|int|long)|half|float|double)(?:[2348]|16)?|unsigned|image\w+_t)\s+\w+\s*"
)
# `(global T *)name` and `global T *other = name`, also with `&` or parentheses before the name.
_CONVERSION = re.compile(r"(?<![\w\s])([\w\s]*)\*[\w\s]*[)=][\s(&]*(?=(\w+))")
# `(Pointer)name`, where a typedef or a macro may hide the star.
_HIDDEN_CONVERSION = re.compile(r"\(\s*\w+\s*\)[\s(]*(?:&[\s(]*(\w+)|(\w+)\b(?!\s*\[))")
HIDDEN_POINTER = re.compile(r"(?:#\s*define|typedef)[^\n;]*(?:global|constant|private|image\w+_t|sampler_t)\b")


def code_of(source: str) -> str:
    """The source with spaces for its comments and literals, and everything else at its place."""
    return _COMMENT_OR_LITERAL.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), source)


def kernel_names(source: str) -> list[str]:
    return list(dict.fromkeys(_KERNEL.findall(code_of(source))))


def takes_images(source: str, name: str) -> bool:
    return bool(re.search(r"\b(image\w+|sampler)_t\b", declaration(source, name) or code_of(source)))


def declaration(source: str, name: str) -> str | None:
    """The kernel's name and parameters, if the source shows them plainly."""
    lists = _parameter_lists(code_of(source), name)
    return f"{name}({', '.join(' '.join(each.split()) for each in lists[-1])})" if lists else None


@lru_cache(maxsize=256)
def read_only_parameters(source: str, name: str, count: int) -> frozenset[int]:
    """Which of the kernel's `count` parameters point to `const` or `constant` memory, and stay that way.

    Where macros leave any doubt the answer is none, which costs a copy and never a wrong result.
    """
    code = code_of(source)
    lists = _parameter_lists(code, name)
    if not lists or any(len(each) != count for each in lists):
        return frozenset()
    made_writable = {pointer for words, pointer in _CONVERSION.findall(code) if _is_writable(words.split())}
    made_writable |= {"".join(names) for names in _HIDDEN_CONVERSION.findall(code)}

    def is_read_only(parameter: str) -> bool:
        match = _READ_ONLY.fullmatch(parameter)
        return match is not None and match[1] not in made_writable

    return frozenset(i for i in range(count) if all(is_read_only(each[i]) for each in lists))


@lru_cache(maxsize=256)
def read_only_names(source: str, name: str) -> frozenset[str]:
    """The names of the `read_only_parameters`, and of those that are surely no pointers."""
    lists = _parameter_lists(code_of(source), name)
    names = [[re.findall(r"\w+", parameter)[-1:] for parameter in each] for each in lists]
    if not lists or any(each != names[0] for each in names):
        return frozenset()
    pointers = read_only_parameters(source, name, len(lists[0]))
    return frozenset(
        own[0]
        for position, own in enumerate(names[0])
        if position in pointers or all(_NO_POINTER.fullmatch(each[position]) for each in lists)
    ) | value_names(source, name)


@lru_cache(maxsize=256)
def value_names(source: str, name: str) -> frozenset[str]:
    """The parameters that the source shows to be taken by value."""
    code = code_of(source)
    hides = HIDDEN_POINTER.search(code) or "include" in code
    values = [
        {
            re.findall(r"\w+", parameter)[-1]
            for parameter in each
            if re.fullmatch(r"\s*(\w+\s+)+\w+\s*", parameter) and not re.search(r"image\w+_t", parameter)
            if not hides or _NO_POINTER.fullmatch(parameter)
        }
        for each in _parameter_lists(code, name)
    ]
    return frozenset(set.intersection(*values) if values else ())


def _parameter_lists(code: str, name: str) -> list[list[str]]:
    """Those of each of the function's declarations. There are none if a macro or a condition is part of any."""
    lists = re.findall(rf"\bvoid\s+{re.escape(name)}\s*\(([^)]*)\)", code)
    return [] if re.search(r"[#(]", "".join(lists)) else [each.split(",") for each in lists]


def _is_writable(qualifiers: list[str]) -> bool:
    return {"const", "constant", "__constant"}.isdisjoint(qualifiers)
