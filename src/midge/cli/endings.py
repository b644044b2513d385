"""How a command ends: each failure's message and exit status. docs/api.md lists the statuses.

A signal is raised as an exception, so that every `finally` and `with` on the way out cleans up.
"""

import errno
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

import click

from midge.errors import MidgeError

_BAD_INPUT = 2
_BUG = 70  # EX_SOFTWARE. Python's own status, 1, would read as "the answer is no"
_SIGNALLED = 128  # plus the signal's number, as in a shell
_CLOSED_PIPE = _SIGNALLED + 13
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Signalled(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


class Commands(click.Group):
    """click's `main` turns Ctrl-C and a closed pipe into status 1, so they are caught inside it too."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        with _exit_statuses(), _raising_signals():
            return super().main(*arguments, **options)

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _exit_statuses():  # for --help and --version
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_statuses(), _own_temporary_folder():
            return super().invoke(ctx)


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        yield
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except _Signalled as signalled:
        _exit(_SIGNALLED + signalled.number)
    except KeyboardInterrupt:
        _exit(_SIGNALLED + signal.SIGINT)
    except BrokenPipeError:
        _exit(_CLOSED_PIPE)
    except MidgeError as error:
        _exit(_BAD_INPUT, f"Error: {error}")
    except MemoryError:
        _exit(_BAD_INPUT, "Error: there is not enough memory for this model and these inputs.")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = " Make room for the output, and in the temporary folder (TMPDIR)." * is_full
        _exit(_BAD_INPUT, f"Error: {place}{error.strerror or error}.{remedy}")
    except Exception:
        _exit(_BUG, f"{traceback.format_exc()}This is a fault in midge.")


def _exit(status: int, message: str = "") -> NoReturn:
    with suppress(OSError):
        click.echo(message, err=True, nl=bool(message))
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, complain, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    raise SystemExit(status)


@contextmanager
def _raising_signals() -> Iterator[None]:
    def handle(number: int, _: object) -> None:
        if not _is_unwinding():  # a second Ctrl-C must not cut the cleaning short
            raise _Signalled(number)

    def send_again(lost: Any) -> None:
        """Python drops an exception that is raised in a `__del__`."""
        if isinstance(lost.exc_value, _Signalled):
            threading.Timer(0.01, signal.raise_signal, [lost.exc_value.number]).start()
        else:
            earlier_hook(lost)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            earlier_hook, sys.unraisablehook = sys.unraisablehook, send_again
            restore.callback(setattr, sys, "unraisablehook", earlier_hook)
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # ignored, as under nohup
                    restore.callback(signal.signal, number, signal.signal(number, handle))
        yield


def _is_unwinding() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, _Signalled):
        error = error.__context__
    return error is not None


@contextmanager
def _own_temporary_folder() -> Iterator[None]:
    """A compiler that is killed leaves its files in TMPDIR."""
    with ExitStack() as restore:
        with suppress(OSError):  # a command that needs the folder will say so
            folder = tempfile.TemporaryDirectory(prefix="midge-", ignore_cleanup_errors=True)
            restore.enter_context(folder)
            if "TMPDIR" in os.environ:
                restore.callback(os.environ.update, TMPDIR=os.environ["TMPDIR"])
            else:
                restore.callback(os.environ.pop, "TMPDIR", None)
            os.environ["TMPDIR"] = folder.name
        yield
