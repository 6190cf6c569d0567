"""The `placer` command: its entry point, which turns placer's errors into a line and a status."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from placer.core.errors import PlacerError

# These commands must leave the environment as it is.
_STARTS_USERS_CODE = frozenset({"exec", "record", "run"})
_LARGEST_KEPT_BLOCK = 31 << 20


class _StandardOutput(io.RawIOBase):
    """Makes a closed pipe or a full disk placer's error, whether rich, typer or placer writes."""

    _has_failed = False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def isatty(self) -> bool:
        return os.isatty(self.fileno())

    def write(self, content: Any) -> int:
        if self._has_failed:  # Python flushes once more as it exits
            return len(content)
        try:
            return os.write(self.fileno(), content)
        except OSError as error:
            self._has_failed = True
            raise PlacerError(f"standard output: cannot write it: {error.strerror}") from None


def main() -> None:
    # Imports and large plans make many objects and hardly a reference cycle. At its usual rate,
    # the garbage collector would take a tenth of a command's time.
    gc.set_threshold(1_000_000)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_StandardOutput()),
        encoding=getattr(sys.stdout, "encoding", None),  # sys.stdout is None if it was closed
        errors="backslashreplace",
        line_buffering=True,
    )
    try:
        _run_command()
    except PlacerError as error:
        print(f"placer: error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except MemoryError:
        sys.exit("placer: error: out of memory; raise the limit on it, or give a smaller input")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares the collection that Python makes as it exits


def _run_command() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else ""
    if name not in _STARTS_USERS_CODE:
        # placer multiplies no large matrices, and numpy would start a spinning thread on each core.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Once glibc has seen a block this large freed, it keeps smaller ones for the next array.
        # Otherwise it hands them back, and a large plan spends a tenth of its time on new pages.
        bytes(_LARGEST_KEPT_BLOCK)
    if name == "exec":  # it runs once for each rank, and so does without typer
        from placer.cli.exec import command

        command.main(sys.argv[2:])
    elif not _has_run_plainly(name, sys.argv[2:]):
        from placer.cli.parsing.with_typer import app_for

        app_for(name)()


def _has_run_plainly(name: str, words: list[str]) -> bool:
    """Run the command if its words are plain enough to read without typer."""
    from placer.cli.commands import COMMANDS, function_of
    from placer.cli.parsing.plain import keywords_for

    if name not in COMMANDS or COMMANDS[name].passes_options_on:
        return False
    function = function_of(name)
    keywords = keywords_for(function, words)
    if keywords is None:
        return False
    with _without_teardown() if name == "map" else nullcontext():
        function(**keywords)
    return True


@contextmanager
def _without_teardown() -> Iterator[None]:
    """After a success, Python need not free each module and array: a twentieth of a small plan.

    The last exit handler ends the process, so those that the command registers have run by then.
    """
    leave = atexit.register(partial(os._exit, 0))
    try:
        yield
        sys.stdout.flush()
        if sys.stderr:  # None if it was closed
            sys.stderr.flush()
    except BaseException:
        atexit.unregister(leave)
        raise
