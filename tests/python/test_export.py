"""braze.export and braze.load. A library has no eager to fall back on, so it always runs compiled code."""

import copy
import os
import threading
from functools import partial

import pytest
import torch
from test_optimizers import OPTIMIZERS
from torch import nn, optim
from torch.nn import functional
from torch.testing import assert_close

import braze


@pytest.fixture
def exported(tmp_path):
    def export(model, args, **options):
        braze.export(model, args, tmp_path / "model.so", **options)
        return braze.load(tmp_path / "model.so")

    return export


def cnn():
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, bias=False), nn.BatchNorm2d(8), nn.Tanh(), nn.Flatten(), nn.Linear(8 * 16, 5)
    ).double()


def batch():
    return torch.randn(6, 2, 6, 6, dtype=torch.float64), torch.randint(5, (6,))


def step_of(model, optimizer, *, clears=lambda o: o.zero_grad()):
    def step(x, y):
        clears(optimizer)
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 2)
        optimizer.step()
        return loss

    return step


def state_of(model, optimizer):
    names = {parameter: name for name, parameter in model.named_parameters()}
    return model.state_dict() | {
        f"{names[parameter]}.{key}": value
        for parameter, state in optimizer.state.items()
        for key, value in state.items()
    }


def test_weights_can_be_replaced(exported):
    model = cnn().eval().to(memory_format=torch.channels_last)
    x = batch()[0]
    library = exported(model, x)
    assert library.inputs == [("input", torch.float64, (6, 2, 6, 6))]
    assert_close(library(x), model(x))
    assert_close(library.state_dict(), model.state_dict())

    other = cnn()
    other(x)
    library.load_state_dict(other.state_dict())
    assert_close(library(input=x.transpose(2, 3)), other.eval()(x.transpose(2, 3)))


def test_a_bad_state_changes_nothing(exported):
    model = nn.Linear(3, 2)
    library = exported(model, torch.ones(1, 3))
    for bad, message in [
        ({"weight": torch.ones(3, 2)}, r"'weight' is f32\[3,2\], but the library has f32\[2,3\]"),
        ({"weight": torch.ones(2, 3).double()}, "f64"),
        ({"width": torch.ones(1)}, "no state named 'width'"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            library.load_state_dict({"bias": torch.zeros(2)} | bad)
    assert_close(library.state_dict(), model.state_dict())


def test_tied_weights_stay_tied(exported):
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
    model[1].weight = model[0].weight
    ids = torch.tensor([1, 6])
    library = exported(model, ids)
    library.load_state_dict({"1.weight": model[0].weight.data.normal_()})
    assert_close(library(ids), model(ids))
    with pytest.raises(RuntimeError, match=r"aten::embedding.*out of range"):
        library(torch.tensor([1, 7]))


def test_arguments_and_results_of_many_kinds(exported):
    table = torch.randn(10, 3)[4:]

    def function(pair, factor, *, mask):
        x = pair["x"].relu_()
        start = torch.tensor([1.0, 2.0, 3.0]).add_(x[0])
        order = table[:, 0].sort().indices
        return {
            "same": x,
            "none": None,
            "sum": start * factor + table[order],
            "flags": ~mask,
            "empty": x[:0],
            "half": pair["y"].t() * 2,
        }

    def arguments():
        return ({"x": torch.randn(2, 3), "y": torch.randn(2, 2).bfloat16()}, 0.5), {
            "mask": torch.rand(4) > 0.5
        }

    args, kwargs = arguments()
    library = exported(function, args, kwargs=kwargs)
    assert [spec.name for spec in library.inputs] == ["pair_x", "pair_y", "mask"]
    for _ in range(2):
        (pair, factor), kwargs = arguments()
        before = pair["x"].clone()
        outputs = library(pair["x"], pair["y"], **kwargs)
        assert torch.equal(pair["x"], before)
        expected = {k: v for k, v in function(pair, factor, **kwargs).items() if v is not None}
        assert_close(dict(zip([spec.name for spec in library.outputs], outputs, strict=True)), expected)


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.SGD),
        partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
        partial(optim.SGD, momentum=0.5, fused=True),
        partial(optim.Adam, weight_decay=0.1, maximize=True),
        partial(optim.Adam, amsgrad=True, foreach=True, betas=(0.7, 0.9)),
        partial(optim.AdamW),
        partial(optim.AdamW, fused=True),
    ],
    ids=lambda make: "-".join([make.func.__name__, *make.keywords]),
)
@pytest.mark.parametrize("steps_before", [0, 3])
def test_training_goes_on_as_in_eager(exported, make, steps_before):
    model = cnn()
    optimizer = make(model.parameters(), lr=0.01)
    step = step_of(model, optimizer)
    for _ in range(steps_before):
        step(*batch())
    examples = batch()
    before = copy.deepcopy(
        (state_of(model, optimizer), [p.grad for p in model.parameters()], torch.get_rng_state())
    )
    library = exported(step, examples)
    assert_close(
        (state_of(model, optimizer), [p.grad for p in model.parameters()], torch.get_rng_state()),
        before,
        rtol=0,
        atol=0,
    )
    assert optimizer.param_groups[0]["lr"] == 0.01

    for rate in (0.01, 0.02, 0.0, 0.005):
        x, y = batch()
        optimizer.param_groups[0]["lr"] = rate
        assert_close(library(x, y, learning_rate=rate), step(x, y), rtol=1e-9, atol=0)
    assert_close(library.state_dict(), state_of(model, optimizer), rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("name", sorted(OPTIMIZERS.keys() - {"Muon", "Adam-foreach", "AdamW-fused"}))
def test_every_optimizer(exported, name):
    model = cnn()
    optimizer = OPTIMIZERS[name](model.parameters(), lr=0.01)
    step = step_of(model, optimizer)
    for _ in range({"ASGD": 1, "Rprop": 1, "RAdam": 5}.get(name, 0)):
        step(*batch())
    library = exported(step, batch())
    for rate in (0.01, 0.02, 0.005, 0.01):
        x, y = batch()
        optimizer.param_groups[0]["lr"] = rate
        assert_close(library(x, y, learning_rate=rate), step(x, y), rtol=1e-8, atol=0)
    want = {name: torch.as_tensor(value) for name, value in state_of(model, optimizer).items()}
    assert_close(library.state_dict(), want, rtol=1e-6, atol=1e-10)


def test_a_rate_that_passes_through_a_tensor_is_not_frozen(exported):
    model = cnn()
    optimizer = optim.SGD(model.parameters())
    inner = step_of(model, optimizer)

    def step(x, y):
        return inner(x * torch.tensor(optimizer.param_groups[0]["lr"]).item(), y)

    with pytest.raises(RuntimeError, match=r"Pass it as a tensor|Compute with the number itself"):
        exported(step, batch())


def test_a_branch_of_an_optimizer_is_checked(exported):
    model = cnn()
    step = step_of(model, optim.RAdam(model.parameters()))
    for _ in range(5):
        step(*batch())
    library = exported(step, batch())
    library.load_state_dict({"0.weight.step": torch.tensor(0.0)})
    with pytest.raises(RuntimeError, match="steps in another way"):
        library(*batch(), learning_rate=0.1)


def test_each_group_has_its_rate_and_each_parameter_its_count(exported):
    model = cnn()
    first = optim.AdamW(
        [{"params": model[0].parameters()}, {"params": model[4].parameters(), "betas": (0.5, 0.6)}]
    )
    second = optim.SGD(model[1].parameters())
    inner = step_of(model, first, clears=lambda _: model.zero_grad(set_to_none=False))

    def step(x, y):
        loss = inner(x, y)
        second.step()
        return loss

    step(*batch())
    first.state[model[4].bias]["step"] += 5
    library = exported(step, batch())
    for _ in range(3):
        rates, (x, y) = (torch.rand(3) / 50).tolist(), batch()
        for group, rate in zip(first.param_groups + second.param_groups, rates, strict=True):
            group["lr"] = rate
        assert_close(library(x, y, rates), step(x, y), rtol=1e-9, atol=0)
    assert_close(library.state_dict()["4.bias.grad"], model[4].bias.grad)


@pytest.mark.parametrize("make", [partial(optim.SGD, momentum=0.9, nesterov=True), optim.AdamW])
def test_momentum_that_a_scheduler_cycles_is_an_input(exported, make):
    model = cnn()
    optimizer = make(model.parameters())
    scheduler = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.1, total_steps=10)
    step, group = step_of(model, optimizer), optimizer.param_groups[0]
    library = exported(step, batch())
    for _ in range(8):
        x, y = batch()
        momentum = group["betas"][0] if "betas" in group else group["momentum"]
        got = library(x, y, learning_rate=group["lr"], momentum=momentum)
        assert_close(got, step(x, y), rtol=1e-9, atol=0)
        scheduler.step()


def test_a_scheduler_of_other_settings_is_refused(exported):
    class FadingDecay(optim.lr_scheduler.LRScheduler):
        def get_lr(self):
            self.optimizer.param_groups[0]["weight_decay"] *= 0.9
            return self.base_lrs

    model = cnn()
    optimizer = optim.AdamW(model.parameters())
    scheduler = FadingDecay(optimizer)
    with pytest.raises(RuntimeError, match=f"{type(scheduler).__name__}.*weight_decay"):
        exported(step_of(model, optimizer), batch())


def test_a_read_of_the_step_count_by_the_user_is_refused(exported):
    model = cnn()
    optimizer = optim.Adam(model.parameters())

    inner = step_of(model, optimizer)

    def step(x, y):
        is_warm = int(optimizer.state[model[0].weight].get("step", 0)) >= 20
        return inner(x * (1 if is_warm else 0.1), y)

    with pytest.raises(RuntimeError, match=r"reads the optimizer's step count.*test_export.py"):
        exported(step, batch())


def test_a_buffer_that_is_not_persistent_stays_out_of_the_state_dict(exported):
    model, x = nn.Sequential(nn.Linear(3, 3)), torch.randn(4, 3)
    model[0].register_buffer("shift", torch.randn(3), persistent=False)
    library = exported(lambda x: model(x) + model[0].shift, x)
    assert_close(library.state_dict(), model.state_dict())
    library.load_state_dict({"0.shift": torch.ones(3)})
    assert_close(library(x), model(x) + 1)


def test_an_update_by_hand(exported):
    model = cnn()

    def step(x, y, rate):
        functional.cross_entropy(model(x), y).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= rate * parameter.grad
                parameter.grad.zero_()

    rate = torch.tensor(0.1)
    library = exported(step, (*batch(), rate))
    for x, y in (batch(), batch()):
        assert library(x, y, rate) == ()
        step(x, y, rate)
    assert_close(library.state_dict()["0.weight"], model[0].weight)


def test_a_bad_label_updates_no_parameter(exported):
    model = cnn()
    library = exported(step_of(model, optim.Adam(model.parameters())), batch())
    before = library.state_dict()
    with pytest.raises(RuntimeError, match="Target is out of bounds"):
        library(batch()[0], torch.full((6,), 5), 0.1)
    changed = {name for name, value in library.state_dict().items() if not torch.equal(value, before[name])}
    assert changed == {"1.running_mean", "1.running_var", "1.num_batches_tracked"}


def test_dropout_follows_the_random_state(exported):
    weight = nn.Parameter(torch.ones(200, 500))
    optimizer = optim.SGD([weight])

    def step(x):
        optimizer.zero_grad()
        first, second = functional.dropout(weight * x, 0.25), functional.dropout(x, 0.25)
        first.sum().backward()
        optimizer.step()
        return first, second

    x = torch.ones(200, 500)
    library = exported(step, x)
    start = library.state_dict()
    first, second = library(x, 1.0)
    assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    assert_close(library.state_dict()["parameter_0"], 1 - first)
    later = library(x, 0.0)[1]
    for mask in (first, second, later):
        assert (mask == 0).float().mean() == pytest.approx(0.25, abs=0.006)
    for other in (first, later, second.roll(1, 0), second.roll(1, 1)):
        assert ((second == 0) & (other == 0)).float().mean() == pytest.approx(1 / 16, abs=0.004)
    library.load_state_dict(start)
    assert_close(library(x, 1.0), (first, second), rtol=0, atol=0)


def test_random_numbers_are_splitmix64(exported):
    def draw():
        return (
            torch.rand(3, dtype=torch.float64),
            torch.randn(100000) * 2,
            torch.empty(100000).uniform_(-1, 3),
        )

    library = exported(draw, ())
    library.load_state_dict({"random_state": torch.tensor(1234567)})
    first, normal, uniform = library()
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert first.tolist() == [(number >> 11) / 2**53 for number in published]
    assert [normal.mean(), normal.std(), (normal > 2).float().mean()] == pytest.approx(
        [0, 2, 0.1587], abs=0.02
    )
    assert [uniform.min(), uniform.mean(), uniform.max()] == pytest.approx([-1, 1, 3], abs=0.02)


def test_a_transformer_with_dropout_learns(exported):
    model = nn.Sequential(
        nn.Embedding(9, 16),
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True),
        nn.Linear(16, 9),
        nn.Flatten(0, 1),
    )
    ids = torch.randint(9, (4, 8))
    library = exported(step_of(model, optim.AdamW(model.parameters())), (ids, ids.flatten()))
    losses = [library(ids, ids.flatten(), 0.02) for _ in range(40)]
    assert losses[0] > 2 and losses[-1] < 0.1


def test_a_function_may_reshape_its_argument_in_place(exported):
    x = torch.randn(3, 1, 3)
    assert_close(exported(lambda x: x.squeeze_(1).t_() + 1, x)(x), x[:, 0].t() + 1)


def test_casts_of_an_outer_autocast_are_no_constants(exported):
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        library = exported(lambda x: model(x), x)
    library.load_state_dict({"weight": torch.zeros(8, 8)})
    assert_close(library(x), model.bias.bfloat16().expand(4, 8))


def refused_functions():
    model = nn.Linear(3, 3)

    def training(optimizer, after=lambda: None):
        def step(x):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
            after()

        return step

    def rebinding(x):
        model.hidden = getattr(model, "hidden", torch.zeros(2, 3)) * 0 + x
        return model.hidden

    counter = iter(range(2, 100))
    scheduled = optim.SGD(model.parameters())
    return model, {
        r"cannot generate aten::sort": lambda x: x.sort()[0],
        r"cannot generate aten::randperm": lambda x: x[torch.randperm(2)],
        r"cannot generate aten::index.*depends on values": lambda x: x[x > 0],
        r"needs a value.*test_export.py": lambda x: x if x.sum() > 0 else -x,
        r"needs a value.*weights": lambda x: x * model.bias[0].item(),
        r"uses the memory": lambda x: torch.tensor(x.tolist()),
        r"number.*aten::mul.*changes from call to call": lambda x: x * float(next(counter)),
        r"ops differ": lambda x: x.repeat(next(counter), 1),
        r"another in each call": rebinding,
        r"first step in another way": training(optim.Rprop(model.parameters())),
        r"RAdam's first five": training(optim.RAdam(model.parameters())),
        r"dampening": training(optim.SGD(model.parameters(), momentum=0.9, dampening=0.5)),
        r"scheduler": training(scheduled, optim.lr_scheduler.StepLR(scheduled, 100).step),
        r"ComplexFloat": lambda x: x.to(torch.complex64),
    }


@pytest.mark.parametrize("message", refused_functions()[1])
def test_what_a_library_cannot_do_is_an_error(tmp_path, message):
    model, functions = refused_functions()
    before = copy.deepcopy(model.state_dict())
    (tmp_path / "model.so").write_text("earlier")
    with pytest.raises(RuntimeError, match=message):
        braze.export(functions[message], torch.ones(2, 3), tmp_path / "model.so")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"model.so": "earlier"}
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_bad_arguments(exported, tmp_path):
    x = torch.ones(2)
    with pytest.raises(TypeError, match="returns a slice"):
        exported(lambda x: slice(x), x)
    with pytest.raises(ValueError, match="'z80' is not a target"):
        exported(torch.neg, x, target="z80")
    with pytest.raises(ValueError, match="cannot start the names"):
        exported(torch.neg, x, name="pthread")
    with pytest.raises(RuntimeError, match="No such file"):
        braze.export(torch.neg, x, tmp_path / "missing" / "model.so")
    library = exported(torch.neg, x)
    with pytest.raises(RuntimeError, match=r"is f32\[3\], but the library has f32\[2\]"):
        library(torch.ones(3))
    with pytest.raises(RuntimeError, match=r"is i64\[2\]"):
        library(x.long())
    with pytest.raises(TypeError, match="inputs are"):
        library(x, x)


def test_a_path_can_be_loaded_again_with_new_contents(exported):
    x = torch.ones(2)
    libraries = [exported(lambda x, factor=factor: x * factor, x) for factor in (2, 3, 4)]
    assert [library(x)[0] for library in libraries] == [2, 3, 4]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks(tmp_path):
    model, x = nn.Sequential(nn.Linear(96, 200), nn.ReLU(), nn.Linear(200, 96)), torch.randn(300, 96)
    braze.export(model, x, tmp_path / "model.so", threads=3)
    libraries = [braze.load(tmp_path / "model.so", threads) for threads in (1, 7)]
    expected = libraries[0](x)
    assert_close(expected, model(x))
    results = []
    callers = [
        threading.Thread(target=lambda: results.extend(libraries[1](x) for _ in range(5))) for _ in range(3)
    ]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert len(results) == 15 and all(torch.equal(result, expected) for result in results)

    if (child := os.fork()) == 0:
        os._exit(libraries[1](x).tolist() != expected.tolist())
    assert os.waitpid(child, 0)[1] == 0


def test_max_autotune(exported, monkeypatch, capfd):
    monkeypatch.setenv("BRAZE_TUNE_SECONDS", "1")
    model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 5))
    step = step_of(model, optim.SGD(model.parameters(), lr=0.1))
    x, y = torch.randn(256, 128), torch.randint(5, (256,))
    library = exported(step, (x, y), mode="max-autotune")
    assert "Braze: tuned" in capfd.readouterr().err
    assert_close([library(x, y, 0.1), library(x, y, 0.1)], [step(x, y), step(x, y)])
