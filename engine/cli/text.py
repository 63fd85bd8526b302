"""Text that comes from files, made safe for a terminal."""


def plain(text: str) -> str:
    """Control characters, and the bytes of a name that are not text, become escapes such as `\\x1b`."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plain_lines(text: str) -> str:
    """Further lines are indented, so that none can pass for a message of its own."""
    return "\n    ".join(map(plain, text.rstrip().split("\n")))
