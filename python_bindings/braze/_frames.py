"""Finds the line to blame, and knows whose code a frame runs."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import FrameType

import torch

_RUNNER = os.path.join(os.path.dirname(__file__), "_runner.py")
_NEVER_BLAMED = (os.path.dirname(__file__) + os.sep, os.path.dirname(torch.__file__) + os.sep)
_LIBRARIES = (
    *_NEVER_BLAMED,
    "<frozen ",
    *(
        folder + os.sep
        for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    ),
)


def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES)


def printable(text: str) -> str:
    """A path or a name may hold bytes that are no UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def blame(lines: Iterable[tuple[str, int | None]]) -> str:
    """Given lines from the innermost, name the user's first, and that of any library below it."""
    blamed: list[str] = []
    for file, number in lines:
        if is_users(file) or not (blamed or file.startswith(_NEVER_BLAMED)):
            blamed.insert(0, f"{file}:{number}")
        if is_users(file):
            break
    return printable(", through ".join(blamed))


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_line() -> str:
    """Blame a line within the compiled call or, if PyTorch's code is all there is, the line that made it."""
    lines: list[tuple[str, int | None]] = []
    for frame in _frames():
        if frame.f_code.co_filename == _RUNNER and blame(lines):
            break
        lines.append((frame.f_code.co_filename, frame.f_lineno))
    return blame(lines)


def is_in_optimizer() -> bool:
    """Whether the caller is one of PyTorch's own optimizers, rather than a hook or a closure of it."""
    frame: FrameType | None = sys._getframe().f_back
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("torch.optim.")
