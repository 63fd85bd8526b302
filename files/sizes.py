"""Parses and prints sizes such as 512MiB."""

import re

_SIZE = re.compile(r"(\d+\.?\d*) *(?:([kmgt])(i?b)?|b)?", re.IGNORECASE | re.ASCII)
_PREFIXES = "KMGT"


def parse_size(text: str) -> int:
    """K, M, G and T count in 1024s, alone or as in MiB, and in 1000s as in MB."""
    if match := _SIZE.fullmatch(text.strip()):
        number, prefix, unit = match.groups("")
        base = 1000 if unit.upper() == "B" else 1024
        power = _PREFIXES.index(prefix.upper()) + 1 if prefix else 0
        if size := int(float(number) * base**power):
            return size
    raise ValueError(f"{text!r} is not a positive size, such as 4096, 512MiB or 1.5G")


def format_size(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, len(_PREFIXES))
    return f"{size / 1024**power:,.1f} {_PREFIXES[power - 1]}iB" if power > 0 else f"{size} bytes"
