"""Tells the tracer, for each instruction, where its operands lie and what it does with them."""

import dis
import enum
import inspect
import sys
import weakref
from types import CodeType
from typing import NamedTuple

from ._frames import is_users
from ._native_names import HARDWARE_QUERIES
from ._number_uses import Effect, effect_of

IS_SUPPORTED = sys.version_info < (3, 15) and "t" not in sys.abiflags
"""Whether the instructions and the frames of this Python are known."""


class Action(enum.IntEnum):
    EXPOSE = 0
    ATTRIBUTE = 1
    """Of the subject."""
    GLOBAL = 2
    CELL = 3
    ITEM = 4
    """Of the subject, under the other."""
    CALL = 5
    """The slots from the subject up to the other hold the callee and its arguments."""
    IDENTITY = 6
    """Compares the addresses of the subject and the other."""
    MAKE = 7
    """Makes a function of the subject."""
    UNKNOWN = 8


class Step(NamedTuple):
    """The numbers are slots of the frame."""

    action: Action
    subject: int = 0
    other: int = 0
    first_exposed: int = 0
    end_exposed: int = 0
    """These operands go to native code."""
    name: str | None = None
    effect: Effect | None = None
    """On numbers that may change."""


# Instructions, by how their names start.
_ONLY_MOVE = (
    *("LOAD_FAST", "STORE_FAST", "DELETE_FAST", "LOAD_CONST", "LOAD_CLOSURE", "MAKE_CELL", "POP_TOP"),
    *("COPY", "SWAP", "DUP_", "ROT_", "NOP", "NOT_TAKEN", "RESUME", "PRECALL", "KW_NAMES", "EXTENDED_ARG"),
    *("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "SETUP_FINALLY", "POP_BLOCK", "POP_EXCEPT"),
    *("GEN_START", "RETURN_GENERATOR", "RETURN_CONST", "END_FOR", "POP_ITER", "RERAISE"),
)
_PUSH_NOTHING = ("POP_", "STORE_", "JUMP_", "LIST_", "DICT_", "SET_", "MAP_ADD", "RETURN_VALUE", "RAISE_")
_MAY_TAKE_NOTHING = ("LOAD_ASSERTION", "LOAD_COMMON", "LOAD_SMALL", "BUILD_", "PUSH_", "RAISE_")
_NEVER_GO_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACK", "JUMP_ABS")
_CONVERSIONS = ("__index__", "__len__", "__hash__", "__bool__", "__int__", "__float__", "__contains__")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_STEPS: weakref.WeakKeyDictionary[CodeType, list[Step | None]] = weakref.WeakKeyDictionary()


def read_code(code: CodeType) -> tuple[bool, bool, list[Step | None]]:
    """Return whether the code is the user's own, whether it converts, and a step for each word.

    Trusted code has no steps.
    """
    if code.co_name in HARDWARE_QUERIES and code.co_filename.endswith("/torch/cuda/__init__.py"):
        return False, False, []
    steps = _STEPS.get(code)
    if steps is None:
        steps = _STEPS[code] = _steps_of(code)
    return is_users(code.co_filename), code.co_name in _CONVERSIONS, steps


def _steps_of(code: CodeType) -> list[Step | None]:
    instructions = list(dis.get_instructions(code))
    depths = _depths(code, instructions)
    first_cell = code.co_nlocals if sys.version_info < (3, 11) else 0
    cells = code.co_cellvars if sys.version_info < (3, 11) else set(code.co_cellvars) - set(code.co_varnames)
    bottom = code.co_nlocals + len(cells) + len(code.co_freevars)
    steps: list[Step | None] = [None] * (len(code.co_code) // 2)
    for number, op in enumerate(instructions):
        if op.offset not in depths:
            continue
        step = _step(op, instructions[number - 1], bottom, bottom + depths[op.offset], first_cell)
        if step is not None:
            end = bottom + depths[op.offset]
            step = step._replace(effect=effect_of(op, _first_operand(op, bottom, end), end))
        steps[op.offset // 2] = step
        # Before Python 3.12, the event comes for an instruction's first prefix.
        while number > 0 and instructions[number := number - 1].opname == "EXTENDED_ARG":
            steps[instructions[number].offset // 2] = step
    return steps


def _effect(op: dis.Instruction, *, jump: bool = False) -> int:
    if sys.version_info[:2] == (3, 11) and op.opname in ("PRECALL", "CALL"):
        # Its compiler books the arguments to PRECALL, which leaves them where they are.
        return -1 - (op.arg or 0) if op.opname == "CALL" else 0
    return dis.stack_effect(op.opcode, op.arg, jump=jump)


def _depths(code: CodeType, instructions: list[dis.Instruction]) -> dict[int, int]:
    """The height of the value stack before each instruction that can run, by its offset."""
    numbers = {op.offset: number for number, op in enumerate(instructions)}
    # A generator starts with what is sent to it.
    starts = [(0, int(sys.version_info < (3, 13) and bool(code.co_flags & _SUSPENDS)))]
    for handler in getattr(dis.Bytecode(code), "exception_entries", ()):
        starts.insert(0, (handler.target, handler.depth + handler.lasti + 1))
    depths: dict[int, int] = {}
    while starts:
        offset, depth = starts.pop()
        for number in range(numbers[offset], len(instructions)):
            op = instructions[number]
            if op.offset in depths:
                break
            depths[op.offset] = depth
            if op.opcode in _JUMPS:
                starts.append((op.argval, depth + _effect(op, jump=True)))
            if op.opname.startswith(_NEVER_GO_ON):
                break
            depth += _effect(op)
    return depths


def _first_operand(op: dis.Instruction, bottom: int, end: int) -> int:
    name = op.opname
    taken = int(not name.startswith(_PUSH_NOTHING)) - _effect(op)
    least = 2 if name.startswith("MATCH_") else int(not name.startswith(_MAY_TAKE_NOTHING))
    return max(bottom, end - max(taken, least))


def _step(
    op: dis.Instruction, before: dis.Instruction, bottom: int, end: int, first_cell: int
) -> Step | None:
    name, top = op.opname, end - 1
    if name.startswith(_ONLY_MOVE) or name.endswith("_NONE"):
        return None
    stored = int(name.startswith("STORE_"))
    if name.endswith("_ATTR") or name in ("LOAD_METHOD", "IMPORT_FROM"):
        return Step(Action.ATTRIBUTE, top, 0, top - stored, top, op.argval)
    if name.endswith("_GLOBAL") or name == "LOAD_NAME":
        return Step(Action.GLOBAL, 0, 0, end - stored, end, op.argval)
    if name.endswith("DEREF"):
        return Step(Action.CELL, first_cell + (op.arg or 0))
    if name.endswith("_SUBSCR") or (name == "BINARY_OP" and op.argrepr == "[]"):
        return Step(Action.ITEM, top - 1, top, top - 1 - stored, top - 1)
    if name == "CONTAINS_OP":
        return Step(Action.ITEM, top, top - 1)
    if name == "IS_OP":
        return Step(Action.IDENTITY, top, top - 1)
    if name == "MAKE_FUNCTION":
        return Step(Action.MAKE, top - (sys.version_info < (3, 11)))
    if name == "LOAD_BUILD_CLASS":
        return Step(Action.UNKNOWN, name="a class statement")
    if name == "MATCH_CLASS" and (op.arg or before.argval):
        return Step(Action.UNKNOWN, name="a pattern that matches attributes")
    first = _first_operand(op, bottom, end)
    if name == "CALL_FUNCTION_EX":
        packed = first + 1 + (sys.version_info >= (3, 11))
        return Step(Action.CALL, first, packed, packed, end)
    if name.startswith("CALL") and not name.startswith("CALL_INTRINSIC"):
        return Step(Action.CALL, first, end)
    return Step(Action.EXPOSE, 0, 0, first, end)
