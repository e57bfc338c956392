"""Terminal input helpers."""

import sys
import termios
from contextlib import suppress


def flush_terminal_input() -> None:
    """Discard pending terminal input, so that keys typed before a prompt cannot confirm it."""
    if sys.stdin is not None and sys.stdin.isatty():
        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
