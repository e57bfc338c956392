"""The result of a self-test check."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from edge.core.errors import InputError, MachineFault


class CheckResult(NamedTuple):
    """The outcome of one check. The field names are the keys of `edge selftest --json`."""

    check: str
    status: Literal["pass", "fail", "not checked"]
    found: str  # what was measured, or why the check was skipped
    cure: str = ""  # the remedy for a failure


def create_check_result(check: str, has_passed: bool, detail: str, remedy: str) -> CheckResult:
    """Return a passed result, or a failed result with `remedy`."""
    return CheckResult(check, "pass", detail) if has_passed else CheckResult(check, "fail", detail, remedy)


def create_skipped_result(check: str, reason: str) -> CheckResult:
    return CheckResult(check, "not checked", reason)


def run_check(check: str, check_function: Callable[[], Iterable[CheckResult]]) -> Iterator[CheckResult]:
    """Yield the results of `check_function`. An InputError or MachineFault fails only this check."""
    try:
        yield from check_function()
    except (InputError, MachineFault) as error:
        yield describe_error(check, error)


def describe_error(check: str, error: Exception) -> CheckResult:
    """Return a failed result from `error`, whose first sentence is the cause and the remainder the remedy."""
    cause, _, remedy = str(error).partition(". ")
    return CheckResult(check, "fail", cause, remedy)
