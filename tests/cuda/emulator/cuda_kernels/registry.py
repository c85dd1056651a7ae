"""Makes each function an op in the namespace `emulated`, where aten.cpp looks for it."""

import ctypes
import functools
import re

import torch

_kernels = {}
_library = torch.library.Library("emulated", "DEF")
_runtime = None


def replaces(*ops):
    def add(function):
        _kernels.update(dict.fromkeys(ops, function))
        return function

    return add


def is_on(switch):
    return bool(_runtime.emulator_is_on(switch.encode()))


def _call(function, *arguments):
    with torch._C.DisableTorchFunction():
        return function(*arguments)


def define(runtime):
    global _runtime
    _runtime = runtime
    for op, function in _kernels.items():
        name, _, overload = op.partition(".")
        schema = str(torch._C._get_schema(f"aten::{name}", overload)).removeprefix("aten::")
        # Without defaults and keywords, every argument arrives, and by position.
        _library.define(re.sub(r"=(\[[^]]*]|[^,)]*)|\*, |\(\w!\)", "", schema))
        _library.impl(op, functools.partial(_call, function), "CompositeExplicitAutograd")


def wide(tensor):
    """In the type that a CUDA kernel computes in."""
    return None if tensor is None else tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def like(model, values, **options):
    return None if values is None else torch.empty_like(model, **options).copy_(values)


def draw(count):
    """The CUDA generator's seed and offset, which then moves on by at least the count."""
    state = (ctypes.c_uint64 * 2)()
    if _runtime.emulator_captured_draw(state):
        return tuple(state)
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    offset = generator.get_offset()
    generator.set_offset(offset + -(-count // 4) * 4)
    return generator.initial_seed(), offset
