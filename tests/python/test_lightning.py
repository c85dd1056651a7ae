import lightning
import pytest
import torch
from support import assert_same, skipped_calls, small_batch, small_net
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import braze

pytestmark = pytest.mark.filterwarnings("ignore")


class Classifier(lightning.LightningModule):
    def __init__(self, rate=0.01, manual=False):
        super().__init__()
        self.save_hyperparameters()
        self.automatic_optimization = not manual
        self.net = small_net(dropout=0.1)

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss, on_step=True, on_epoch=True)
        self.log("index", float(batch_idx))
        if not self.automatic_optimization:
            self.optimizers().zero_grad()
            self.manual_backward(loss)
            self.optimizers().step()
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())

    def test_step(self, batch, batch_idx):
        self.log("test_loss", F.cross_entropy(self(batch[0]), batch[1]))

    def predict_step(self, batch, batch_idx):
        return self(batch[0]) * (batch_idx + 2)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.rate)
        return [optimizer], [
            {"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5), "interval": "step"}
        ]


class Recorder(lightning.pytorch.loggers.Logger):
    name, version = "recorder", 0

    def __init__(self):
        super().__init__()
        self.rows = []

    def log_metrics(self, metrics, step):
        self.rows.append({name: torch.tensor(value, dtype=torch.float32) for name, value in metrics.items()})

    def log_hyperparams(self, params):
        pass


def data():
    torch.manual_seed(1)
    return DataLoader(TensorDataset(*small_batch(48)), batch_size=4)


def trainer(tmp_path, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    options = {"max_epochs": 2, "precision": "64-true", **quiet, **options}
    return lightning.Trainer(
        default_root_dir=tmp_path, accelerator="cpu", logger=Recorder(), log_every_n_steps=1, **options
    )


def model(**options):
    torch.manual_seed(0)
    return Classifier(**options)


@pytest.mark.parametrize(
    ("module_options", "options"),
    [({}, {}), ({"manual": True}, {}), ({}, {"accumulate_grad_batches": 3, "gradient_clip_val": 0.5})],
)
def test_all_steps_match_eager(module_options, options, mode, tmp_path):
    def run(module, compiled_calls=int):
        runner, counts = trainer(tmp_path, **options), []
        runner.fit(module, data(), data())
        for stage in (runner.validate, runner.test, runner.predict):
            counts.append(compiled_calls())
            last = stage(module, data()) if stage == runner.predict else stage(module, data(), verbose=False)
        return (runner.logger.rows, dict(module.state_dict()), last), [*counts, compiled_calls()]

    fast = braze.compile(model(**module_options), mode=mode)
    got, counts = run(fast, lambda: braze.stats(fast)["compiled_calls"])
    assert_same(got, run(model(**module_options))[0])
    assert all(later >= earlier + 8 for earlier, later in zip([30, *counts], counts, strict=False))
    assert braze.stats(fast)["graph_breaks"] == 0, braze.explain(fast)
    assert skipped_calls(fast) == 0


class Quiet(Classifier):
    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch[0]), batch[1])


class Collecting(Classifier):
    def training_step(self, batch, batch_idx):
        self.__dict__.setdefault("indices", []).append(batch_idx)
        return F.cross_entropy(self(batch[0]), batch[1])


@pytest.mark.parametrize("options", [{}, {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5}])
@pytest.mark.parametrize("kind", [Quiet, Collecting])
def test_a_small_model_skips_what_it_can(kind, options, tmp_path):
    def run(compile):
        torch.manual_seed(0)
        module = compile(kind())
        trainer(tmp_path, max_epochs=5, **options).fit(module, data())
        return module, [dict(module.state_dict()), getattr(module, "indices", None)]

    fast, got = run(lambda module: braze.compile(module, mode="reduce-overhead"))
    assert_same(got, run(lambda module: module)[1])
    sections = {text.partition(":")[0]: text for text in braze.explain(fast).split("\n\n")}
    assert "skipped the host code" in sections["optimizer"]
    assert ("skipped the host code" in sections["training_step"]) == (kind is Quiet)


def test_a_training_step_is_one_graph_whatever_its_index(tmp_path):
    fast = braze.compile(model(), fullgraph=True)
    trainer(tmp_path).fit(fast, data())
    stats = braze.stats(fast)
    assert (stats["calls"], stats["graphs"]) == (24, 1), braze.explain(fast)
    assert stats["compiled_calls"] >= 21


def test_checkpoints_resume_either_way(tmp_path):
    def resumed(first, second):
        runner = trainer(tmp_path, max_epochs=1)
        runner.fit(first, data())
        runner.save_checkpoint(tmp_path / "last.ckpt")
        trainer(tmp_path).fit(second, data(), ckpt_path=tmp_path / "last.ckpt")
        return dict(second.state_dict())

    want = resumed(model(), model())
    fast = braze.compile(model())
    assert_same(resumed(model(), fast), want)
    assert_same(resumed(braze.compile(model()), model()), want)
    assert braze.stats(fast)["compiled_calls"] > 0
    assert type(type(fast).load_from_checkpoint(tmp_path / "last.ckpt")) is Classifier


def test_mixed_precision(tmp_path):
    def losses(module):
        runner = trainer(tmp_path, precision="bf16-mixed", max_epochs=1)
        runner.fit(module, data())
        return [row["loss_step"].bfloat16() for row in runner.logger.rows if "loss_step" in row]

    fast = braze.compile(model(rate=1e-4))
    assert_same(losses(fast), losses(model(rate=1e-4)))
    assert braze.stats(fast)["compiled_calls"] > 0


def test_missing_steps_stay_missing():
    from lightning.pytorch.utilities.model_helpers import is_overridden

    fast = braze.compile(lightning.LightningModule())
    assert not any(is_overridden(name, fast) for name in ("validation_step", "test_step", "optimizer_step"))
