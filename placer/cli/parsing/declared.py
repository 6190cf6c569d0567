"""What a command's annotations say of its parameters. The arguments are those of typer's own."""

from typing import Any


class Declared:
    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags, self.settings = flags, settings


class Argument(Declared):
    """A parameter that is given by its position."""


class Option(Declared):
    """A parameter that is given after one of its flags, or else after its own name."""
