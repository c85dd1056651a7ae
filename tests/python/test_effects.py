"""Host code that a replay could not stand for runs on every call, and explain says why."""

import copy
import gc
import io
import itertools
import logging
import operator
import random
import sys
import threading
import time
import types

import numpy
import pytest
import torch
from support import assert_same, lockstep, skipped_calls, state_of, training_step
from torch import nn

import braze

MODE = "reduce-overhead"
CALLS = 26
CASES = {}


def case(reason):
    """`make()` gives a function of a matrix, and a function that tells the state that it leaves.

    Without a reason, a replay has the same effect.
    """
    return lambda make: CASES.setdefault(make.__name__, (make, reason))


@case(None)
def counter():
    class Ramp(nn.Module):
        seen = 0

        def forward(self, x):
            self.seen += 1
            return x * max(1, self.seen - 18)

    return (model := Ramp()), lambda: model.seen


@case(None)
def rare_update():
    model, progress = nn.Linear(6, 6), {"batches": 0}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

    def step(x):
        model(x).square().mean().backward()
        progress["batches"] += 1
        if progress["batches"] % 20 == 0:
            optimizer.step()
            optimizer.zero_grad()

    return step, lambda: (progress["batches"], state_of(model))


@case("it changes `sizes`")
def list_that_grows():
    sizes = []
    return lambda x: sizes.append(len(x)) or x * 2, lambda: list(sizes)


@case("it changes `flag`")
def cell_that_toggles():
    flag = False

    def function(x):
        nonlocal flag
        flag = not flag
        return x * 2

    return function, lambda: flag


@case("it changes `Counted.calls`")
def class_attribute():
    class Counted:
        calls = 0

    return lambda x: setattr(Counted, "calls", Counted.calls + 1) or x * 2, lambda: Counted.calls


@case("it changes `box.last`")
def kept_tensor():
    box = types.SimpleNamespace(last=None)
    return lambda x: setattr(box, "last", x * 2) or x + 1, lambda: box.last


@case("`seen` ")
def list_that_the_caller_empties():
    seen = []
    return lambda x: seen.append("x") or x * 2, lambda: (list(seen), seen.clear())


@case(None)
def scheduler():
    model = nn.Linear(6, 5)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler, step = torch.optim.lr_scheduler.StepLR(optimizer, 20), training_step(model, optimizer)
    return lambda x: (step(x, torch.arange(4)), scheduler.step()), lambda: state_of(model, optimizer)


@case("a random.Random whose state Braze cannot see")
def python_s_random_numbers():
    numbers = random.Random(1)
    return lambda x: x * (2 if numbers.random() > 0.03 else 3), numbers.getstate


@case("it calls `draw`")
def bound_native_method():
    draw = random.Random(1).random
    return lambda x: x * (2 if draw() > 0.03 else 3), lambda: draw.__self__.getstate()


@case("it uses `numbers`")
def numpy_s_random_numbers():
    numbers = numpy.random.default_rng(1)
    return lambda x: x * (2 if numbers.random() > 0.03 else 3), lambda: str(numbers.bit_generator.state)


@case("it calls `time.time`")
def clock():
    return lambda x: x * (2 if time.time() > 0 else 3), list


@case("a _io.StringIO")
def printing():
    file = io.StringIO()
    return lambda x: file.write("step") and x * 2, file.getvalue


@case("it calls `print`")
def function_that_native_code_calls():
    return lambda x: list(map(print, [""])) and x * 2, list


@case("a itertools.count")
def iterator():
    numbers = itertools.count()
    return lambda x: x * (2 + next(numbers) // 20), lambda: repr(numbers)


@case("a builtins.generator")
def generator():
    scales = (2 + number // 20 for number in range(100))
    return lambda x: x * next(scales), list


@case("a _thread.lock")
def lock():
    held = threading.Lock()

    def function(x):
        with held:
            return x * 2

    return function, held.locked


@case("Braze cannot")
def log_record():
    file, logger = io.StringIO(), logging.Logger("steps")
    logger.addHandler(logging.StreamHandler(file))
    return lambda x: logger.warning("step") or x * 2, file.getvalue


def changing(box):
    def tell():
        box.calls += 1
        box.scale = 2 + box.calls // 20

    return tell


class Slow:
    calls, scale = 0, 2


@case("operator.attrgetter")
def attribute_that_native_code_reads():
    box = Slow()
    return lambda x: x * operator.attrgetter("scale")(box), changing(box)


@case("cannot follow '{0.scale}'")
def attribute_in_a_template():
    box = Slow()
    return lambda x: x * int("{0.scale}".format(box)), changing(box)  # noqa: UP030, UP032


@case("`__reduce_ex__` of a Slow")
def copied_object():
    box = Slow()
    return lambda x: x * copy.copy(box).scale, changing(box)


@case("it calls `eval`")
def evaluated_text():
    box = Slow()
    return lambda x: x * eval("box.scale", {"box": box}), changing(box)


@case("`storage_offset` of a Tensor")
def offset_of_an_argument():
    return lambda x: x * 2 + x.storage_offset(), list


@case("`table` ")
def large_container():
    table = list(range(100_000))
    return lambda x: x * table[2], list


@case("an array that is too large")
def large_array():
    table = numpy.ones(100_000)
    return lambda x: x * float(table[2]), list


@case("returns a list that something else holds")
def returned_state():
    history = [1]
    return lambda x: (x * 2, history), list


@case(None)
def step_count_of_adam():
    model = nn.Linear(6, 5)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def warmed_up(x):
        return model(x) * (0.1 if int(optimizer.state[model.weight].get("step", 0)) < 20 else 1.0)

    step = training_step(warmed_up, optimizer)
    return lambda x: step(x, torch.arange(4)), lambda: state_of(model)


@case(None)
def weight_average():
    model = nn.Linear(6, 5)
    optimizer, average = torch.optim.AdamW(model.parameters()), torch.optim.swa_utils.AveragedModel(model)
    step = training_step(model, optimizer)

    def function(x):
        average.update_parameters(model)
        step(x, torch.arange(4))

    return function, lambda: state_of(average)


@case("prim::Print")
def printing_in_torchscript():
    @torch.jit.script
    def function(x):
        print("step")
        return x * 2

    return function, list


@pytest.mark.parametrize("name", CASES)
def test_no_effect_is_lost(name):
    program, reason = CASES[name]

    def make():
        function, tell = program()
        return function, lambda f, call: (f(torch.randn(4, 6)), tell())

    compiled = lockstep(make, MODE, CALLS)
    assert (skipped_calls(compiled) > 0) == (reason is None)
    if reason is None:
        return
    (line,) = [line for line in braze.explain(compiled).splitlines() if "not skipped" in line]
    assert reason in line
    assert f"{__file__}:" in line or name == "returned_state"


def test_writing_an_equal_value_is_no_effect():
    def make():
        registry = {}

        def function(x):
            registry["shape"] = (x.shape, f"{x.dim()}d")
            return x * 2

        def drive(f, call):
            if call == 12:
                registry.clear()
            return f(torch.randn(4, 6)), dict(registry)

        return function, drive

    assert skipped_calls(lockstep(make, MODE, 14)) > 6


def test_explain_names_an_argument_that_keeps_changing():
    fast = braze.compile(lambda batch, step: batch["x"] * len(step), mode=MODE)
    for step in range(12):
        fast({"x": torch.randn(3)}, step=str(step % 100))
    assert "the argument `step` differs from call to call: '8', then '9'" in braze.explain(fast)


def test_the_identity_of_a_container_among_the_arguments():
    def make():
        known = [2]
        return lambda x, items: x * (2 if items is known else 3), lambda f, call: f(
            torch.ones(2), known if call < 10 else [2]
        )

    assert "it asks which object `items` is" in braze.explain(lockstep(make, MODE))


def test_a_debugger_still_gets_its_events():
    lines = []

    def function(x):
        return x * 2

    def trace(frame, event, argument):
        if frame.f_code is function.__code__:
            lines.append(event)
            return trace

    fast, earlier = braze.compile(function, mode=MODE), sys.gettrace()
    sys.settrace(trace)
    try:
        for _ in range(6):
            fast(torch.ones(2))
        assert sys.gettrace() is trace
    finally:
        sys.settrace(earlier)
    assert lines == ["call", "line", "return"] * 4
    assert skipped_calls(fast) == 2


def test_finalizers_that_the_collector_runs_do_not_count():
    class Cyclic:
        def __del__(self):
            time.time()

    fast, thresholds = (
        braze.compile(lambda x: [[x] for _ in range(5000)][-1][0] * 2, mode=MODE),
        gc.get_threshold(),
    )
    gc.set_threshold(3000)
    try:
        for _ in range(6):
            gc.collect(0)
            garbage = Cyclic()
            garbage.itself = garbage
            del garbage
            assert_same(fast(torch.ones(2)), torch.full((2,), 2.0))
    finally:
        gc.set_threshold(*thresholds)
    assert skipped_calls(fast) == 2, braze.explain(fast)
