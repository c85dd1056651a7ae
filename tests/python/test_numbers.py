"""Numbers that change from call to call, and values that the host reads, in a replay."""

import bisect
import collections
import functools
import math
import operator
import random
import threading
import types

import pytest
import torch
from support import assert_same, lockstep, skipped_calls
from torch import nn

import braze

Pair = collections.namedtuple("Pair", "first second")


class Box:
    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


def scaled_by(formula, values, least_skips):
    def make():
        def function(x, n):
            value = formula(n)
            return x.sin() * value, value

        return function, lambda function, call: function(torch.randn(4, dtype=torch.float64), values[call])

    fast = lockstep(make, "reduce-overhead", calls=len(values))
    assert skipped_calls(fast) >= least_skips, braze.explain(fast)
    return fast


FOLLOWED = {
    "arithmetic": lambda n: (n + 2) * 0.5 - 3 / n + n**2 + 2.0**-n,
    "integers": lambda n: -n // 7 + n % -5 - 20,
    "math": lambda n: math.sqrt(n) + math.exp(-n) + math.log(n) * math.cos(n) + math.pow(n, 2),
    "rounding": lambda n: round(n / 2) + math.floor(-n / 3) + int(n * 1.5) + math.ceil(n / 9) + 0.5,
    "extremes": lambda n: min(20.5, n * 1.0) + max(0.5, abs(14.0 - n)),
    "mixed extremes": lambda n: max(1, n - 19.5) * n,
    "branch": lambda n: n * 0.5 if n > 22 else -n,
    "membership": lambda n: n * (2.5 if n in (17, 33) or n in {18: 0} else 1.5),
    "bisect": lambda n: n * (0.5 + bisect.bisect([21], n)),
    "containers": lambda n: {"a": [Pair(0, n)]}["a"][0].second * 1.5,
    "objects": lambda n: Box(n * 0.5).value + dict(a=n)["a"],
    "iterators": lambda n: next(a * b for a, b in zip([n], (v for v in [n + 0.5]), strict=True)),
    "calls": lambda n: functools.partial(lambda *a, **k: a[0] + k["b"], b=0.5)(*[n]),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_what_is_followed(name):
    scaled_by(FOLLOWED[name], range(2, 42), least_skips=24)


def caught(n):
    try:
        return 1 / (n // 20)
    except ZeroDivisionError:
        return 0.25


# Each is constant for a while, so that a replay which missed its use of the number would go stale.
HIDDEN = {
    "index": lambda n: ([0.5] * 20 + [1.5] * 30)[n],
    "slice": lambda n: 0.5 + len(([0] * 50)[20:n]),
    "key": lambda n: {n // 20: 0.5}.get(0, 1.5),
    "set": lambda n: 0.5 + len({n // 20, 0}),
    "text": lambda n: 0.5 + len(f"{n * 5}"),
    "old text": lambda n: 0.5 + len("%d" % (n * 5,)),  # noqa: UP031
    "range": lambda n: 0.5 + len(range(n // 20)),
    "repeat": lambda n: 0.5 + len([0] * (n // 20)),
    "sorted": lambda n: sorted([n + 0.5, 20.0])[0] * 0 + sorted([n, 20]).index(20) + 0.5,
    "generator": lambda n: 0.5 + sum(k > 20 for k in [n]) + any(k // 25 for k in [n]),
    "map": lambda n: 0.5 + next(map(operator.floordiv, [n], [20])),
    "callback": lambda n: max([0.5, 1.5], key=lambda v: v * (n - 20)),
    "method": lambda n: 0.5 + (n + 12).bit_length(),
    "conversion": lambda n: ([0.5] * 20 + [1.5] * 30)[Box(n)],
    "tuples": lambda n: 0.5 + ((n, 0) < (20, 0)),
    "namespace": lambda n: 0.5 + (types.SimpleNamespace(a=n // 20) == types.SimpleNamespace(a=0)),
    "bits": lambda n: 0.5 + (n >> 5),
    "error": caught,
    "type": lambda n: 0.5 + isinstance(2 ** (20 - n), int),
    "large": lambda n: 0.5 + (3**n * 4) % 2 + (3**n > 2**55),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_no_use_goes_unseen(name):
    scaled_by(HIDDEN[name], range(2, 45), least_skips=0)


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(["n", "n", "(n * 0.37)", str(rng.randint(-4, 9)), f"{rng.uniform(-3, 3):.2f}"])
    a, b, c = (f"({random_formula(rng, depth - 1)})" for _ in range(3))
    binary = [f"{a} {symbol} {b}" for symbol in ("+", "-", "*", "/", "//", "%")]
    calls = [
        f"{name}({a})" for name in ("abs", "int", "round", "float", "math.sin", "math.floor", "math.log")
    ]
    return rng.choice(
        [*binary, *calls, f"min({a}, {b})", f"max({a}, {b})", f"{a} if {b} > 1 else {c}", f"{a} or {b}"]
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_arithmetic(seed):
    rng, skips = random.Random(seed), 0
    for _ in range(15):
        source = f"lambda x, n: (x + (v := {random_formula(rng, 3)}), v)"
        function = eval(source, {"math": math})
        fast = braze.compile(function, mode="reduce-overhead")
        for n in range(-12, 24):
            x = torch.randn(3, dtype=torch.float64)
            try:
                want = function(x, n)
            except (ArithmeticError, ValueError) as error:
                with pytest.raises(type(error)):
                    fast(x, n)
                continue
            got = fast(x, n)
            assert repr(got[1]) == repr(want[1]), source
            assert_same(got[0], want[0])
        skips += skipped_calls(fast)
    assert skips > 100


OPS = {
    "alpha": lambda x, v: x.add(x.cos(), alpha=v),
    "reflected": lambda x, v: v - x + v / x,
    "clamp": lambda x, v: x.clamp(-v, v),
    "where": lambda x, v: torch.where(x > v, v, x),
    "tensor": lambda x, v: x * torch.tensor(v),
    "full": lambda x, v: x * torch.full((4,), v),
    "gradient": lambda x, v: torch.autograd.grad((x.requires_grad_() * v).square().sum(), x)[0],
}


@pytest.mark.parametrize("name", OPS)
def test_a_float_argument(name):
    def make():
        return (lambda x, v: OPS[name](x + 1, v)), lambda f, call: f(torch.randn(4), v=0.1 + call / 7)

    fast = lockstep(make, "reduce-overhead", calls=20)
    assert skipped_calls(fast) >= 12, braze.explain(fast)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, v: x.abs() ** v,
        lambda x, v: nn.functional.dropout(x.sin(), v / 10),
        lambda x, v: nn.functional.leaky_relu(x, v) * v,
        lambda x, v: x * torch.tensor(v, dtype=torch.int32) + v,
        lambda x, v: x * torch.tensor([v, 1, 1, 1]).floor(),
    ],
)
def test_ops_that_go_by_the_value(function):
    lockstep(
        lambda: (function, lambda f, call: f(torch.randn(4), 0.1 + call // 2 / 9)), "reduce-overhead", 30
    )


def test_a_number_too_large_for_its_op_raises():
    fast = braze.compile(lambda x, v: x.add(x, alpha=v), mode="reduce-overhead")
    for call in range(10):
        assert_same(fast(torch.ones(3), call + 0.5), torch.full((3,), call + 1.5))
    assert skipped_calls(fast) > 0
    with pytest.raises(RuntimeError, match="overflow"):
        fast(torch.ones(3), 1e300)


def test_a_few_values_that_steer_get_a_plan_each():
    def make():
        heads = [nn.Linear(4, 2).requires_grad_(False) for _ in range(9)]
        return (lambda x, task: heads[task](x)), lambda f, call: f(torch.randn(3, 4), call % 9)

    fast = lockstep(make, "reduce-overhead", calls=120)
    assert skipped_calls(fast) >= 60, braze.explain(fast)


def test_explain_names_a_number_that_steers():
    fast = braze.compile(lambda x, row: x[row] * 2, mode="reduce-overhead")
    for row in range(30):
        fast(torch.ones(30, 2), row)
    assert "the argument `row` differs from call to call" in braze.explain(fast)


def test_counters_of_every_kind_advance():
    def make():
        cell, state = 0, types.SimpleNamespace(calls=0, total=0.0, table={"n": 5}, row=[1, 2], pair=(0, 0.5))

        def function(x):
            nonlocal cell
            cell += 2
            state.calls += 1
            state.table["n"] -= 1
            state.row[1] += cell
            state.pair = (state.calls, state.pair[1] / 2)
            state.total += (x * state.calls).sum().item()
            return x.exp()

        def drive(function, call):
            if call == 13:
                state.calls = -7
            return function(torch.arange(3.0)), cell, vars(state)

        return function, drive

    fast = lockstep(make, "reduce-overhead", calls=30)
    assert skipped_calls(fast) >= 18, braze.explain(fast)


def test_a_number_that_is_stored_only_now_and_then_with_another_value():
    def make():
        state = types.SimpleNamespace(calls=0, epoch=0)

        def function(x):
            state.calls += 1
            state.epoch = state.calls // 20
            return x.exp()

        return function, lambda function, call: (function(torch.ones(3)), vars(state))

    assert skipped_calls(lockstep(make, "reduce-overhead", calls=70)) >= 45


def test_lists_that_are_one_for_a_while():
    def make():
        state = types.SimpleNamespace()

        def drive(function, call):
            state.first = [call + 0.5]
            state.second = state.first if call < 12 else [-2.5 * call]
            return function(torch.ones(3)), vars(state)

        return (lambda x: x * state.first[0] + state.second[0]), drive

    assert skipped_calls(lockstep(make, "reduce-overhead", calls=24)) >= 10


def test_threads_lose_no_count():
    model, state = nn.Linear(64, 64).requires_grad_(False), types.SimpleNamespace(calls=0)

    @braze.compile(mode="reduce-overhead")
    def serve(x):
        state.calls += 1
        return model(x)

    for _ in range(10):
        serve(torch.ones(8, 64))
    threads = [
        threading.Thread(target=lambda: [serve(torch.ones(8, 64)) for _ in range(200)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert state.calls == 810 and skipped_calls(serve) > 400


def test_a_branch_on_a_value_is_undone_when_it_goes_the_other_way():
    def make():
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()).double()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)

        def step(x, limit):
            loss = (model(x) * x).sum()
            loss.backward()
            if loss.abs() < limit:
                optimizer.step()
                optimizer.zero_grad(set_to_none=False)
            return loss.item()

        def drive(step, call):
            loss = step(torch.randn(5, 4).double(), torch.tensor(0 if call % 13 == 12 else 1e9))
            return torch.tensor(loss).double(), dict(model.state_dict()), model[0].weight.grad, torch.rand(2)

        return step, drive

    fast = lockstep(make, "reduce-overhead", calls=70)
    assert skipped_calls(fast) >= 50, braze.explain(fast)


def test_values_that_keep_flipping_end_the_replays():
    def function(x):
        return x.cos() if x.sum() > 0 else x.sin()

    fast = lockstep(lambda: (function, lambda f, call: f(torch.randn(4))), "reduce-overhead", calls=150)
    assert "it reads a tensor's value" in braze.explain(fast)


def test_a_large_update_before_a_branch_is_not_replayed():
    weights = torch.zeros(2 << 20)

    @braze.compile(mode="reduce-overhead")
    def step(x):
        weights.add_(x)
        return 1 if weights.sum() > 0 else 0

    assert [step(torch.ones(1)) for _ in range(8)] == [1] * 8 and weights[0] == 8
    assert skipped_calls(step) == 0 and "changed more than 4 MiB in place" in braze.explain(step)


def test_distributions_check_their_arguments_and_sample():
    policy = nn.Linear(4, 3).requires_grad_(False)

    def act(x):
        choice = torch.distributions.Categorical(logits=policy(x), validate_args=True)
        noise = torch.distributions.Normal(x, x.exp(), validate_args=True)
        action = choice.sample()
        return action, choice.log_prob(action) + noise.log_prob(x * 2).sum(1)

    fast = lockstep(lambda: (act, lambda f, call: f(torch.randn(5, 4))), "reduce-overhead", calls=20)
    assert skipped_calls(fast) >= 12, braze.explain(fast)
    with pytest.raises(ValueError, match="logits"):
        fast(torch.full((5, 4), math.nan))


def test_the_test_of_an_attention_mask():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    fast = braze.compile(model, mode="reduce-overhead")
    with torch.no_grad():
        for call in range(60):
            tokens, mask = torch.randint(50, (2, 6)), torch.ones(2, 6, dtype=torch.int64)
            mask[0, 4:] = 20 <= call < 40
            assert_same(fast(tokens, attention_mask=mask)[0], model(tokens, attention_mask=mask)[0])
    assert skipped_calls(fast) >= 40, braze.explain(fast)
