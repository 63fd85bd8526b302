"""What can be learnt about a user's kernel before any compiler has seen it."""

import re
from functools import lru_cache

COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)

_READ_ONLY = re.compile(r"[\w\s]*\b(const|constant|__constant)\b[\w\s]*\*")


@lru_cache(maxsize=256)
def read_only_parameters(source: str, name: str, count: int) -> frozenset[int]:
    """Which of the kernel's `count` parameters point to `const` or `constant` memory.

    Where macros leave any doubt the answer is none, which costs a copy and never a wrong result.
    """
    lists = re.findall(rf"\bvoid\s+{re.escape(name)}\s*\(([^)]*)\)", COMMENT.sub(" ", source))
    declarations = [each.split(",") for each in lists]
    if not lists or re.search(r"[#(]", "".join(lists)) or any(len(each) != count for each in declarations):
        return frozenset()
    return frozenset(
        position
        for position in range(count)
        if all(_READ_ONLY.match(each[position]) for each in declarations)
    )
