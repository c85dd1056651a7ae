"""What instructions and native functions do with the numbers that they are given.

Whatever is not listed may do anything, and so a replay is held to the number's very value.
"""

import bisect
import builtins
import collections
import dis
import enum
import functools
import math
import re
import sys
import types
from typing import Any, NamedTuple

import torch

from . import _natives as natives


class Use(enum.IntEnum):
    MOVES = 0
    """It leaves them to other instructions."""
    PINS = 1
    COMPUTES = 2
    COMPUTES_REVERSED = 3
    TESTS = 4
    ITERATES = 5
    INDEXES = 6
    """The first operand is a container, and the others are keys."""
    STORES_ITEM = 7
    STORES_ATTRIBUTE = 8
    INSPECTS = 9
    """It reads an attribute."""
    MAKES_KEYS = 10
    """Of every other operand."""
    SEARCHES = 11
    CALLS = 12
    CALLS_UNPACKING = 13
    PASSES = 14
    """It moves them, perhaps out of iterators."""
    LOOKS_UP = 15
    """It passes those of its first argument."""
    BUILDS_DICT = 16
    SINKS = 17
    """They go to ops as they are, whatever their values."""
    SINKS_LISTS = 18
    READS = 19
    BISECTS = 20
    CLASSIFIES = 21
    """It tells whether one is finite."""
    COMPUTES_ON_REALS = 22
    STORES_VARIABLE = 23


_OPERATIONS = (
    *("input", "read", "constant", "+", "-", "*", "/", "//", "%", "**", "<", "<=", "==", "min", "max", "neg"),
    *("abs", "float", "trunc", "floor", "ceil", "round", "sqrt", "exp", "log", "cos", "sin", "tanh"),
)
"""As internal::Operation."""
_NO_OPERATION = _OPERATIONS.index("constant")


class Effect(NamedTuple):
    use: Use
    operation: int = _NO_OPERATION
    first: int = 0
    end: int = 0
    """The slots of the operands. The result takes the first."""


_OLD_NAMES = dict(
    ADD="+", SUBTRACT="-", MULTIPLY="*", TRUE_DIVIDE="/", FLOOR_DIVIDE="//", MODULO="%", POWER="**"
)
_COMPARISONS = {"<": "<", "<=": "<=", "==": "==", "!=": "==", ">": "<", ">=": "<="}
# Instructions, by how their names start.
_MOVING = (
    *("BUILD_LIST", "BUILD_TUPLE", "BUILD_CONST_KEY_MAP", "LIST_APPEND", "LIST_TO_TUPLE", "DICT_", "IS_OP"),
    *("RETURN_", "YIELD_VALUE", "MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE", "PUSH_", "LOAD_SMALL", "GET_LEN"),
)
_TESTING = ("POP_JUMP_", "JUMP_IF_TRUE", "JUMP_IF_FALSE", "TO_BOOL", "UNARY_NOT")
_ITERATING = ("GET_ITER", "FOR_ITER", "UNPACK_", "LIST_EXTEND", "GET_YIELD_FROM_ITER")


def effect_of(op: dis.Instruction, first: int, end: int) -> Effect | None:
    """For an instruction that may look at the slots from `first` to `end`."""
    name = op.opname

    def on_top(use: Use, count: int, operation: str = "constant") -> Effect:
        return Effect(use, _OPERATIONS.index(operation), end - count, end)

    if name in ("STORE_GLOBAL", "STORE_DEREF"):
        return on_top(Use.STORES_VARIABLE, 1)
    if (
        name.startswith(_MOVING)
        or name.endswith(("_GLOBAL", "DEREF", "_NAME"))
        or "LIST_TO_TUPLE" in op.argrepr
    ):
        return None
    if name.startswith(_TESTING):
        return on_top(Use.TESTS, 1)
    if name.startswith(_ITERATING):
        return on_top(Use.ITERATES, 1)
    if name == "STORE_ATTR":
        return on_top(Use.STORES_ATTRIBUTE, 2)
    if name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
        return on_top(Use.INSPECTS, 1)
    if name in ("BINARY_SUBSCR", "BINARY_SLICE", "DELETE_SUBSCR") or (
        name == "BINARY_OP" and op.argrepr == "[]"
    ):
        return on_top(Use.INDEXES, 3 if name == "BINARY_SLICE" else 2)
    if name == "STORE_SUBSCR":
        return on_top(Use.STORES_ITEM, 3)
    if name in ("BUILD_MAP", "MAP_ADD"):
        return on_top(Use.MAKES_KEYS, 2 if name == "MAP_ADD" else 2 * (op.arg or 0))
    if name == "CONTAINS_OP":
        return on_top(Use.SEARCHES, 2)
    if name == "UNARY_NEGATIVE":
        return on_top(Use.COMPUTES, 1, "neg")
    if name == "COMPARE_OP":
        return on_top(Use.COMPUTES_REVERSED if ">" in op.argval else Use.COMPUTES, 2, _COMPARISONS[op.argval])
    symbol = op.argrepr.rstrip("=") if name == "BINARY_OP" else _OLD_NAMES.get(name.partition("_")[2])
    if symbol in _OLD_NAMES.values():
        return on_top(Use.COMPUTES, 2, str(symbol))
    if name.startswith("CALL") and not name.startswith("CALL_INTRINSIC"):
        # From Python 3.13, the names of keywords lie on top.
        last = end - (name in ("CALL_KW", "CALL_FUNCTION_KW"))
        return Effect(Use.CALLS_UNPACKING if name == "CALL_FUNCTION_EX" else Use.CALLS, first=first, end=last)
    return Effect(Use.PINS, first=first, end=end)


def _table(uses: dict[Use, tuple[Any, ...]]) -> dict[int, tuple[Use, int]]:
    return {id(callee): (use, _NO_OPERATION) for use, callees in uses.items() for callee in callees}


_FUNCTIONS = _table(
    {
        Use.PASSES: (
            *(
                list,
                tuple,
                zip,
                iter,
                next,
                reversed,
                len,
                isinstance,
                issubclass,
                type,
                callable,
                super,
                vars,
            ),
            *(tuple.__new__, functools.partial, types.MethodType, sys.modules["_abc"]._abc_instancecheck),
            *(torch._C._has_torch_function, torch._C._has_torch_function_unary),
            torch._C._has_torch_function_variadic,
        ),
        Use.LOOKS_UP: (getattr, hasattr, enumerate),
        Use.STORES_ATTRIBUTE: (setattr,),
        Use.BUILDS_DICT: (dict,),
        Use.BISECTS: (bisect.bisect_left, bisect.bisect_right),
        Use.CLASSIFIES: (math.isnan, math.isinf, math.isfinite),
    }
)
_FUNCTIONS |= {
    id(function): (Use.COMPUTES, number)
    for number, name in enumerate(_OPERATIONS[_OPERATIONS.index("min") :], _OPERATIONS.index("min"))
    if (function := getattr(math, name, None) or getattr(builtins, name, None))
}
_FUNCTIONS |= {
    id(int): (Use.COMPUTES, _OPERATIONS.index("trunc")),
    id(pow): (Use.COMPUTES, _OPERATIONS.index("**")),
    id(math.pow): (Use.COMPUTES_ON_REALS, _OPERATIONS.index("**")),
}

_METHODS = {
    **dict.fromkeys(("append", "extend", "copy", "clear", "items", "keys", "values"), Use.PASSES),
    **dict.fromkeys(("get", "pop", "setdefault", "__getitem__"), Use.LOOKS_UP),
    "update": Use.BUILDS_DICT,
}
"""Of lists and dicts."""

_SINKING_OPS = re.compile(
    r"(_foreach_)?(add|sub|rsub|mul|div|true_divide|addcmul|addcdiv|lerp|clamp|clamp_m..|clip|m..imum|fill"
    r"|masked_fill|where|full|full_like|new_full|tensor|as_tensor|scalar_tensor|new_tensor|[lg][te]|eq|ne"
    r"|_fused_(sgd|adamw?|adagrad))_?|__[ri]?(add|sub|mul|div|truediv)__"
)


def use_by(callee: Any) -> tuple[Use, int]:
    """With the number of its operation, if it computes."""
    while type(callee) in (types.MethodType, functools.partial):
        is_method = type(callee) is types.MethodType
        callee = callee.__func__ if is_method else callee.func
        if not is_method and not _is_python(callee):
            return Use.PINS, _NO_OPERATION
    return _FUNCTIONS.get(id(callee)) or (
        Use.MOVES if _is_python(callee) else _native_use(callee),
        _NO_OPERATION,
    )


def _is_python(callee: Any) -> bool:
    """Whether the arguments of a call reach nothing but Python code."""
    while type(callee) is types.MethodType:
        callee = callee.__func__
    call = natives.lookup(type(callee), "__call__")
    if type(callee) is types.FunctionType or type(call) is types.FunctionType:
        return True
    if call is not type.__dict__["__call__"]:
        return False
    new, init = (natives.lookup(callee, name) for name in ("__new__", "__init__"))
    return (new is object.__new__ or type(new) is staticmethod) and (
        init is object.__init__ or type(init) is types.FunctionType
    )


def _native_use(callee: Any) -> Use:
    kind = type(callee)
    if kind in (types.WrapperDescriptorType, types.MethodWrapperType) and callee.__name__ == "__setattr__":
        return Use.STORES_ATTRIBUTE
    if kind not in (types.BuiltinFunctionType, types.MethodDescriptorType):
        return Use.PINS
    name = callee.__name__
    if name == "__instancecheck__":
        return Use.PASSES
    owner = callee.__objclass__ if kind is types.MethodDescriptorType else type(callee.__self__)
    if issubclass(owner, list | dict | collections.deque):
        return _METHODS.get(name, Use.PINS)
    if issubclass(owner, torch._C.TensorBase) or callee.__qualname__.startswith("_VariableFunctionsClass."):
        if _SINKING_OPS.fullmatch(name):
            return Use.SINKS_LISTS if name.startswith("_foreach_") else Use.SINKS
        return Use.READS if name == "item" else Use.PINS
    # A compiled function within this one gets its arguments through the extension.
    return Use.PASSES if getattr(callee, "__module__", None) == "braze._C" else Use.PINS
