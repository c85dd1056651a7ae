import collections
import copy
import dataclasses
import functools
import gc
import inspect
import pickle
import re
import sys
import threading
import time
import weakref

import numpy
import pytest
import torch
from support import assert_same, lockstep, skipped_calls, small_batch, small_net, state_of, training_step
from torch import nn

import braze

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: torch.Tensor
    scale: float


@braze.compile
def decorated(x, *, shift=1.0):
    """Has a docstring."""
    return x.sin() + shift


def plain(x):
    return x.cos() * 2


def test_decorator_keeps_the_function_s_face():
    x = torch.randn(9)
    for _ in range(4):
        assert_same(decorated(x, shift=2.0), x.sin() + 2)
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Has a docstring.")
    assert list(inspect.signature(decorated).parameters) == ["x", "shift"]
    assert braze.stats(decorated)["compiled_calls"] == 3
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_stats_have_the_documented_keys():
    fast = braze.compile(mode="max-autotune")(lambda x: (x * 2).sort().values + 1)
    for _ in range(6):
        fast(torch.randn(9))
    stats = braze.stats(fast)
    assert stats.pop("compile_seconds") > 0
    assert stats.pop("cache_hits") >= 0
    expected = {"calls": 6, "compiled_calls": 5, "graphs": 1, "graph_breaks": 0, "kernels": 2}
    assert stats == {**expected, "fallback_ops": {"aten::sort": 1}}
    assert "aten::sort" in braze.explain(fast)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_copies_are_compiled_with_the_same_options(clone):
    fast = clone(braze.compile(plain, mode="reduce-overhead"))
    for _ in range(6):
        x = torch.randn(9)
        assert_same(fast(x), plain(x))
    assert skipped_calls(fast) > 0


def test_methods(mode):
    class Scaler:
        def __init__(self, value):
            self.factor = torch.full((5,), value)

        @braze.compile(mode=mode)
        def decorated(self, x):
            return x * self.factor

        def bound(self, x):
            return x + self.factor

    two, three = Scaler(2.0), Scaler(3.0)
    bound = braze.compile(two.bound, mode=mode)
    for call in range(14):
        x = torch.randn(5)
        if call == 11:
            old, two.factor = two.factor, torch.randn(5)
        assert_same([two.decorated(x), three.decorated(x), bound(x)], [x * two.factor, x * 3, x + two.factor])
    assert old is not two.factor
    for compiled in (two.decorated, bound):
        assert braze.stats(compiled)["compiled_calls"] > 0
        assert (skipped_calls(compiled) > 0) == (mode != "default")


def test_other_callables():
    for target in (torch.tanh, functools.partial(torch.add, other=2), braze.compile(plain)):
        lockstep(lambda target=target: (target, lambda f, call: f(torch.randn(7))), calls=4)


def test_nested_arguments_and_results(mode):
    def function(batch, pair, *, extras):
        y = batch.x * batch.scale + pair.first * extras["list"][0]
        return {
            "batch": Batch(y, 2.0),
            "pair": Pair(y, None),
            "max": y.max(0),
            "all": [y.shape, "text", pair.second],
        }

    def drive(f, call):
        pair = Pair(torch.randn(4), torch.randn(2))
        result = f(
            Batch(torch.randn(4), 0.5 + (call > 9)), pair, extras={"list": [torch.randn(4), torch.float32]}
        )
        assert result["all"][2] is pair.second
        assert result["batch"].x is result["pair"].first
        return [dataclasses.asdict(result.pop("batch")), type(result["max"]), type(result["all"][0]), result]

    assert (skipped_calls(lockstep(lambda: (function, drive), mode)) > 0) == (mode != "default")


def test_backward_of_nested_results_is_compiled():
    weight = torch.randn(6, requires_grad=True)
    fast = braze.compile(lambda x: {"out": [Batch((x * weight).tanh(), 1.0)]})
    for _ in range(4):
        x = torch.randn(6)
        (got,) = torch.autograd.grad(fast(x)["out"][0].x.sum(), weight)
        assert_same(got, x * (1 - (x * weight.detach()).tanh() ** 2))
    assert braze.stats(fast)["graphs"] == 2


@pytest.mark.parametrize(
    "make_optimizer",
    [
        functools.partial(torch.optim.SGD, lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.01),
        functools.partial(torch.optim.Adam, lr=0.01, weight_decay=0.01),
        functools.partial(torch.optim.Adam, lr=0.01, foreach=True),
        functools.partial(torch.optim.Adam, lr=0.01, fused=True),
        functools.partial(torch.optim.AdamW, lr=0.01, amsgrad=True, maximize=True),
        torch.optim.RMSprop,
        torch.optim.Adagrad,
        torch.optim.NAdam,
    ],
)
def test_whole_step_has_no_break(make_optimizer, mode):
    def make():
        model = small_net(dropout=0.2).double()
        optimizer = make_optimizer(model.parameters())

        def drive(step, call):
            x, y = small_batch()
            return step(x.double(), y), state_of(model, optimizer)

        return training_step(model, optimizer), drive

    step = lockstep(make, mode, fullgraph=True)
    assert (skipped_calls(step) > 0) == (mode != "default"), braze.explain(step)


@pytest.mark.parametrize(
    "read",
    [
        lambda t: t.sum().item(),
        lambda t: t.tolist(),
        lambda t: t.numpy().tolist(),
        lambda t: f"{t}",
        lambda t: t.nonzero(),
        lambda t: copy.deepcopy(t),
    ],
)
def test_graph_breaks_name_the_line(read):
    def function(x):
        return read(x * 2), x + 1

    line = re.escape(f"{__file__}:{read.__code__.co_firstlineno}")
    fast = lockstep(lambda: (function, lambda f, call: f(torch.randn(5).round())), calls=4)
    assert re.search(f"Graph break.*{line}", braze.explain(fast))
    strict = braze.compile(function, fullgraph=True)
    for _ in range(3):
        with pytest.raises(RuntimeError, match=f"graph break.*{line}"):
            strict(torch.randn(5))


def test_tensor_literal_can_accumulate():
    def function(x):
        total = torch.tensor([0.0, 1.0])
        total += x.sum()
        return total

    assert skipped_calls(
        lockstep(lambda: (function, lambda f, c: f(torch.randn(5))), "reduce-overhead", fullgraph=True)
    )


def test_exception_comes_after_the_earlier_ops(mode):
    def function(x, fails):
        x.add_(1)
        if fails:
            raise KeyError("mine")

    fast = braze.compile(function, mode=mode)
    x = torch.zeros(4)
    for _ in range(6):
        fast(x, False)
        with pytest.raises(KeyError, match="mine"):
            fast(x, True)
    assert x.tolist() == [12] * 4
    assert braze.stats(fast)["compiled_calls"] > 0


def test_numpy_memory_is_read_when_the_op_is_called():
    array = numpy.zeros(5, dtype=numpy.float32)
    shared = torch.from_numpy(array)

    @braze.compile
    def function():
        before = shared * 2
        array[:] += 1
        return before

    assert [function()[0].item() for _ in range(4)] == [0, 2, 4, 6]
    assert braze.stats(function)["compiled_calls"] > 0


def test_weights_mapped_from_a_file_train_in_place(tmp_path, mode):
    torch.save(small_net().state_dict(), tmp_path / "weights.pt")

    def make():
        model = small_net()
        model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
        step = training_step(model, torch.optim.SGD(model.parameters(), lr=0.01))
        return step, lambda step, call: (step(*small_batch()), state_of(model))

    assert braze.stats(lockstep(make, mode, fullgraph=True))["fallback_ops"] == {}


def test_slices_of_a_mapped_file_may_overlap(tmp_path, mode):
    (tmp_path / "file").write_bytes(bytes(64))

    def make():
        whole = torch.UntypedStorage.from_file(str(tmp_path / "file"), False, 64)
        a, b = (torch.empty(0).set_(whole[first : first + 32]) for first in (0, 16))
        return lambda: (b + 1, a.add_(1) * 2, b * 3, b.add_(1) * 2, a + 1), lambda f, call: f()

    lockstep(make, mode)


def test_other_threads_run_meanwhile(mode):
    """With the switch interval this long, the other thread only gets a turn if the GIL is released."""
    x = torch.randn(600, 600)
    returned = []

    def function(x):
        y = x @ x @ x @ x
        returned.append(len(ticks))
        return y

    fast, ticks, stop = braze.compile(function, mode=mode), [], threading.Event()

    def tick():
        while not stop.is_set():
            ticks.append(0)
            time.sleep(0.0001)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    thread = threading.Thread(target=tick)
    thread.start()
    try:
        turns = []
        for _ in range(24):
            returned[:] = [len(ticks)]
            fast(x)
            turns.append(len(ticks) - returned[-1])
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert sum(turns[1:3]) > 0
    assert sum(turns[16:]) > 0
    assert braze.stats(fast)["compiled_calls"] >= 22


def test_threads_share_a_function_and_its_pending_tensors(mode):
    @braze.compile(mode=mode)
    def function(x):
        y, seen = x * 2, []
        reader = threading.Thread(target=lambda: seen.append(y.tolist()))
        reader.start()
        reader.join()
        return y + 1, seen[0]

    failures = []

    def work(value):
        for _ in range(20):
            result, seen = function(torch.full((3,), value))
            if (result.tolist(), seen) != ([2 * value + 1] * 3, [2 * value] * 3):
                failures.append(value)

    threads = [threading.Thread(target=work, args=(float(value),)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not failures
    assert braze.stats(function)["calls"] == 80
    assert braze.stats(function)["compiled_calls"] > 0


def test_a_dropped_step_frees_its_model(mode):
    model = small_net()
    model.step = braze.compile(training_step(model, torch.optim.Adam(model.parameters())), mode=mode)
    for _ in range(6):
        model.step(*small_batch())
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda: braze.compile(3), TypeError, "not 3"),
        (lambda: braze.compile(None), TypeError, "not None"),
        (lambda: braze.compile(torch.nn.Linear), TypeError, "a module, a function or a method"),
        (lambda: braze.compile(plain, mode="fast"), ValueError, "'fast' is not a mode.*'reduce-overhead'"),
        (lambda: braze.compile(mode="fast"), ValueError, "not a mode"),
        (lambda: braze.compile(plain, fullgraph="yes"), TypeError, "True or False"),
        (lambda: braze.stats(plain), TypeError, "result of braze.compile"),
        (lambda: braze.explain(torch.nn.ReLU()), TypeError, "not a ReLU"),
    ],
)
def test_misuse(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse()


def test_disable(monkeypatch, mode):
    monkeypatch.setenv("BRAZE_DISABLE", "1")
    fast = braze.compile(plain, mode=mode)
    for _ in range(6):
        x = torch.randn(3)
        assert torch.equal(fast(x), plain(x))
    assert braze.stats(fast)["compiled_calls"] == 0


def test_an_op_sees_the_determinism_switch_as_it_is_at_its_call():
    def function(x):
        pooled, positions = nn.functional.max_pool2d(x * 2, 2, return_indices=True)
        torch.use_deterministic_algorithms(False)
        y = nn.functional.max_unpool2d(pooled, positions, 2)
        torch.use_deterministic_algorithms(True)
        return y + 1

    torch.use_deterministic_algorithms(True)
    try:
        lockstep(lambda: (function, lambda f, call: f(torch.randn(2, 3, 4, 4))))
    finally:
        torch.use_deterministic_algorithms(False)


def test_an_op_sees_the_default_dtype_as_it_is_at_its_call(mode):
    def function(x):
        counts = (x.abs() * 4).long() + 1
        torch.set_default_dtype(torch.float64)
        y = torch.special.zeta(counts + 1, counts)
        torch.set_default_dtype(torch.float32)
        return y + x

    lockstep(lambda: (function, lambda f, call: f(torch.randn(4, 8))), mode)


def test_a_source_file_whose_name_is_no_utf8(mode):
    scope = {}
    exec(compile("def f(x):\n    return x / x.abs().max().item()", "caf\udce9.py", "exec"), scope)
    compiled = lockstep(lambda: (scope["f"], lambda f, call: f(torch.randn(4))), mode)
    assert "(caf\\udce9.py:2)" in braze.explain(compiled)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.bool, torch.uint8])
@pytest.mark.parametrize("chance", [0.0, 0.1, 1.0])
def test_masks_have_eager_s_numbers(dtype, chance, mode):
    def function(x):
        shapes = [(311,), (312,), (5, 7, 9, 11)]
        masks = [torch.empty(shape, dtype=dtype).transpose(0, -1).bernoulli_(chance) for shape in shapes]
        return masks, x + torch.rand(3), torch.zeros(400, 2, dtype=dtype)[:, 0].bernoulli_(chance)

    lockstep(lambda: (function, lambda f, call: (f(torch.ones(3)), torch.randn(2))), mode, calls=7)
