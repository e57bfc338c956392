"""Operator prompts. They are written to stderr, so that stdout contains only the result."""

import sys
from typing import Protocol

from edge.core.errors import InputError

from ...operation.keyboard import flush_terminal_input


class Prompter(Protocol):
    def show_message(self, message: str) -> None: ...

    def read_answer(self, question: str) -> str: ...


class TerminalPrompter:
    def show_message(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    def read_answer(self, question: str) -> str:
        flush_terminal_input()
        print(question, end=" ", file=sys.stderr, flush=True)
        if not (answer := sys.stdin.readline()):
            raise InputError("\nThis step requires an operator's input. Run it in a terminal.")
        return answer


def prompt_yes_no(prompter: Prompter, question: str) -> bool:
    """Prompt until the answer is yes or no. An empty line is rejected, so a repeated Enter starts nothing."""
    while (answer := prompter.read_answer(f"{question} [y/n]").strip().lower()) not in ("y", "yes", "n", "no"):
        prompter.show_message("Type y or n.")
    return answer.startswith("y")


def require_confirmation(prompter: Prompter, action_description: str) -> None:
    """Raise InputError unless the operator confirms the action."""
    if not prompt_yes_no(prompter, f"{action_description} Go ahead?"):
        raise InputError("Cancelled by the operator. Run this step again when you are ready.")


def prompt_distance_mm(prompter: Prompter, question: str, max_mm: float) -> float:
    """Prompt until the answer is a number of millimetres whose magnitude is below `max_mm`."""
    while True:
        answer = prompter.read_answer(question).strip().lower().removesuffix("mm").replace(",", ".")
        try:
            if abs(value := float(answer)) < max_mm:
                return value
        except ValueError:
            pass
        prompter.show_message(f"Type a number of millimetres under {max_mm:.0f}, such as 12 or -3.5.")
