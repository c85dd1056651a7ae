"""Finds the line to blame for a graph break."""

import os
import site
import sys
import sysconfig
from types import FrameType

import torch

_RUNNER = os.path.join(os.path.dirname(__file__), "_runner.py")
_NEVER_BLAMED = (os.path.dirname(__file__) + os.sep, os.path.dirname(torch.__file__) + os.sep)
_LIBRARIES = tuple(
    folder + os.sep
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)


def user_line() -> str:
    """Return "file:line" of the user's innermost frame in the call, and of any library's below it."""
    lines: list[str] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and not (lines and frame.f_code.co_filename == _RUNNER):
        file = frame.f_code.co_filename
        is_library = file.startswith(_LIBRARIES)
        if not file.startswith(_NEVER_BLAMED) and not (is_library and lines):
            lines.insert(0, f"{file}:{frame.f_lineno}")
            if not is_library:
                break
        frame = frame.f_back
    return ", through ".join(lines)
