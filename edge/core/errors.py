"""The expected exceptions. Any other exception is a bug."""


class InputError(ValueError):
    """A file, flag or value from the user is invalid. The message names the cause and the remedy."""


class MachineFault(RuntimeError):
    """The line cannot continue safely. The message names the cause and the remedy; `name` is a stable identifier."""

    def __init__(self, message: str, name: str = "hardware") -> None:
        super().__init__(message)
        self.name = name


class WatchdogTimeoutError(MachineFault):
    """A thread has stopped responding. A reset cannot clear this fault, so the process exits."""
