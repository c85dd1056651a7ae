"""The cases of PyTorch's OpInfo and ModuleInfo databases."""

import copy
import functools
import re
from math import inf, nan

import torch
from harness import Verdict, difference, fresh, gradients, observe
from libraries import check_library, is_emulated
from resizing import resized
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, SampleInput, UnaryUfuncInfo

import braze

# The first is recorded, the second compiled, and the third finds the program.
CALLS = 3
CALLS_WITH_CHANGING_SIZES = 7

SPECIAL_REALS = [0.0, -0.0, 1e-30, 0.5, -0.5, 1, -1, 3, -3, 100, -100, 1e30, -1e30, inf, -inf, nan]
SPECIAL_INTEGERS = [0, 1, -1, 2, -3, 7, 31, 64, -65, 127, -128, 255, 40000, -(2**31), 2**40, 2**63 - 1]

# With other sizes their offsets leave gaps, where eager returns uninitialised memory.
HAVE_OFFSETS = ("nn.functional.embedding_bag", "_segment_reduce.lengths", "_segment_reduce.offsets")
# Repeated rows make its matrix singular, and the last bit of a sum then decides between infinity and NaN.
NEED_FULL_RANK = ("linalg.qr",)
# Older releases of PyTorch do not mark them.
LEAVE_MEMORY_UNSET = re.compile(r".*empty.*|.*_attention_forward")

OPS = {op.full_name: op for op in op_db}
MODULES = {info.name: info for info in module_db}


def _spread(cases, limit):
    cases = list(cases)
    return (
        cases
        if limit is None or len(cases) <= limit
        else [cases[i * len(cases) // limit] for i in range(limit)]
    )


def _check(
    verdict, library, label, make_function, arguments, counts=True, compares_values=True, resizes=False
):
    """`make_function(dtype)` gives a function with its own state; None keeps the case's types.

    With a `library`, the case is exported and runs there.
    """
    if library is not None:
        if compares_values:
            check_library(verdict, label, make_function, [arguments] * 2, library)
        return
    eager, compiled = make_function(None), braze.compile(make_function(None))
    history = []

    def arguments_of(call):
        return resized(arguments, label, call) if resizes else arguments

    def find_truth():
        function = make_function(torch.float64)
        return [observe(function, fresh(arguments_of(seed), torch.float64), seed) for seed in history][-1]

    for call in range(CALLS_WITH_CHANGING_SIZES if resizes else CALLS):
        braze.wait(compiled)
        history.append(call)
        want = observe(eager, fresh(arguments_of(call)), call)
        if fault := difference(
            observe(compiled, fresh(arguments_of(call)), call),
            want,
            functools.cache(find_truth),
            compares_values,
        ):
            verdict.faults.append(f"{label}, call {call}: {fault}")
            break
    if counts and not isinstance(want, Exception):
        verdict.add_stats(compiled)


def check_op(name, dtype, limit, library=None, device="cpu", resizes=False):
    op, verdict = OPS[name], Verdict()
    if dtype not in op.supported_dtypes(device):
        return verdict
    differentiates = op.supports_autograd and dtype in op.supported_backward_dtypes(device)

    def function(first, args, kwargs):
        result = op.op(first, *args, **kwargs)
        return result, gradients(result, (first, args, kwargs))

    def in_place(first, args, kwargs):
        return op.inplace_variant(first, *args, **kwargs)

    def check(label, function, sample, **options):
        arguments = (sample.input, sample.args, sample.kwargs)
        _check(
            verdict,
            library,
            label,
            lambda _: function,
            arguments,
            compares_values=not LEAVE_MEMORY_UNSET.fullmatch(name),
            resizes=resizes and name not in HAVE_OFFSETS and (device == "cpu" or name not in NEED_FULL_RANK),
            **options,
        )

    torch.manual_seed(0)
    samples = op.sample_inputs(device, dtype, requires_grad=differentiates and dtype.is_floating_point)
    for number, sample in _spread(enumerate(samples), limit):
        check(f"sample {number}", function, sample)
    for number, sample in _spread(enumerate(op.sample_inputs(device, dtype)), 2):
        if all_strided(sample) and library is None:
            check(f"strided sample {number}", function, sample.noncontiguous(), counts=False)
        if op.inplace_variant is not None and not sample.broadcasts_input:
            check(f"in-place sample {number}", in_place, sample, counts=False)
    if isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo):
        check("special values", function, _special_sample(op, dtype, differentiates, device), counts=False)
    if op.error_inputs_func is not None and dtype == torch.float32:
        for number, error in _spread(enumerate(op.error_inputs(device)), limit):
            check(f"error {number}", function, error.sample_input, counts=False)
    return verdict


def _special_sample(op, dtype, differentiates, device):
    """Each pair of values. Their number is a multiple of any vector, since eager's scalar code may differ."""
    values = torch.tensor(SPECIAL_REALS if dtype.is_floating_point else SPECIAL_INTEGERS).to(device, dtype)
    # Eager takes a step for each degree of a polynomial. On a GPU, a huge float is the largest integer.
    if "polynomial" in op.name and (device != "cpu" or not dtype.is_floating_point):
        values = values.clamp(max=255)
    tracks = differentiates and dtype.is_floating_point
    first, second = (
        grid.flatten().requires_grad_(tracks) for grid in torch.meshgrid(values, values, indexing="ij")
    )
    if isinstance(op, BinaryUfuncInfo):
        return SampleInput(first, second, **op.sample_kwargs(device, dtype, first)[0])
    return SampleInput(first, **op.sample_kwargs(device, dtype, first)[0])


def all_strided(sample):
    tensors = [
        t
        for t in torch.utils._pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
        if torch.is_tensor(t)
    ]
    return all(t.layout == torch.strided for t in tensors)


def check_module(name, dtype, limit, library=None, device="cpu", resizes=False):
    info, verdict = MODULES[name], Verdict()
    # The emulated GPU lacks cuDNN's recurrent layers.
    is_missing = device == "cuda" and is_emulated() and issubclass(info.module_cls, torch.nn.RNNBase)
    if dtype not in info.supported_dtypes(device) or is_missing:
        return verdict
    for training in (True, False) if info.train_and_eval_differ else (True,):
        torch.manual_seed(0)
        cases = info.module_inputs_func(
            info, device=device, dtype=dtype, requires_grad=training, training=training
        )
        for number, case in _spread(enumerate(cases), limit):
            if case.forward_input is None:
                continue
            module = (
                info.module_cls(*case.constructor_input.args, **case.constructor_input.kwargs)
                .to(device, dtype)
                .train(training)
            )
            arguments = (case.forward_input.args, case.forward_input.kwargs)
            if info.is_lazy:
                module(*arguments[0], **arguments[1])
            _check(
                verdict,
                library,
                f"{'training' if training else 'inference'} case {number}",
                functools.partial(_module_function, module, training),
                arguments,
                resizes=resizes,
            )
    return verdict


def _module_function(original, training, dtype):
    module = copy.deepcopy(original) if dtype is None else copy.deepcopy(original).to(dtype)

    def function(args, kwargs):
        with torch.set_grad_enabled(training):
            result = module(*args, **kwargs)
            return (
                result,
                gradients(result, (args, kwargs, list(module.parameters()))),
                list(module.buffers()),
            )

    return function
