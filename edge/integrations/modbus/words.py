"""Converts numbers to 16-bit register values."""

MAX_WORD = 0xFFFF


def encode_unsigned(value: float) -> int:
    """Round `value`, and clamp it to 0 to 65,535."""
    return round(min(max(value, 0), MAX_WORD))


def encode_signed(value: float) -> int:
    """Round `value`, clamp it to -32,768 to 32,767, and return its two's complement."""
    return round(min(max(value, -0x8000), 0x7FFF)) & MAX_WORD


def encode_double_word(value: float) -> tuple[int, int]:
    """Return `value` modulo 2**32, high word first."""
    return divmod(round(value) & 0xFFFF_FFFF, 0x10000)
