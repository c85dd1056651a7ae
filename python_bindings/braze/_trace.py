"""What the Python code of one call has looked at."""

import enum
import gc
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from ._bytecode import IS_SUPPORTED, read_code
from ._extension import Numbers, note_collection, trace
from ._frames import blame


class Kind(enum.IntEnum):
    ATTRIBUTE = 0
    """The subject's attribute of that name was read, written or deleted."""
    KEY = 1
    """The same for an item of a dict. Without a name, the dict is some frame's globals."""
    CLASS = 2
    """The same for an attribute of a class. Without a name, native code got the class."""
    INSTANCE = 3
    """The same, through an instance of the class."""
    EXPOSED = 4
    """Native code got the subject."""
    CELL = 5
    IDENTIFIED = 6
    """Its address was compared or, with a name, read."""
    RAN = 7
    MADE = 8
    """A function was made of the code."""
    FORMAT = 9
    """The name is a template for str.format."""
    UNKNOWN = 10
    """The name tells of something that cannot be followed."""


Fact = tuple[int, int, str | None]
"""A kind, the address of a subject, and a name. Most subjects lived only within the call."""

Place = tuple[CodeType, int, CodeType, int]
"""The code and offset of the user's innermost frame, and those of the innermost of all."""


class Obstacle(Exception):
    """Why a call cannot be replayed, as a clause and a remedy."""


class Trace(NamedTuple):
    facts: dict[Fact, Place]
    """Each with where it first came up."""
    held: dict[int, Any]
    """The subjects that are classes, code, modules or globals."""
    instructions: int
    """Zero if the trace is not whole."""

    def require_whole(self) -> None:
        if not IS_SUPPORTED:
            raise Obstacle(
                f"Braze cannot trace Python {sys.version.split()[0]}. Use 3.10 to 3.14, with the GIL"
            )
        if not self.instructions:
            raise Obstacle(
                "it runs too long to trace, or sets a trace function, or other tools hold Python's tracing. "
                "Compile a smaller part"
            )


def traced(function: Callable[..., Any], *args: Any, numbers: Numbers | None = None) -> tuple[Any, Trace]:
    facts: dict[Fact, Place] = {}
    held: dict[int, Any] = {}
    if not IS_SUPPORTED:
        return function(*args), Trace(facts, held, 0)
    if note_collection not in gc.callbacks:
        gc.callbacks.append(note_collection)
    result, instructions = trace(function, args, read_code, facts, held, numbers)
    return result, Trace(facts, held, instructions)


def at(place: Place | None) -> str:
    """Return " (file:line)", or nothing."""
    if place is None:
        return ""
    users, innermost = _line(*place[:2]), _line(*place[2:])
    return f" ({blame([innermost, users]) or f'{innermost[0]}:{innermost[1]}'})"


def _line(code: CodeType, offset: int) -> tuple[str, int | None]:
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return code.co_filename, next(lines, None) or code.co_firstlineno
