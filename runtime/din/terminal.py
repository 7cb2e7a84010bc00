"""Keeps what others wrote from steering the terminal."""

# C0 and C1 controls, and those that reverse or break a line.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_IN_A_LINE = dict.fromkeys([*_CONTROLS, *range(0xD800, 0xE000)], "\ufffd") | dict.fromkeys(b"\t\n", " ")
_IN_A_TEXT = _IN_A_LINE | {ord("\t"): "\t", ord("\n"): "\n", ord("\r"): ""}


def plain_line(text: str) -> str:
    return text.translate(_IN_A_LINE)


def plain_text(text: str) -> str:
    return text.translate(_IN_A_TEXT)
