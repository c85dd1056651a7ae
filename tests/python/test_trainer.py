"""Hugging Face's Trainer and PEFT."""

import peft
import pytest
import torch
import transformers

import braze

pytestmark = pytest.mark.filterwarnings("ignore")


def padded(rows):
    tokens = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True)
    return {
        "input_ids": tokens,
        "attention_mask": tokens > 0,
        "labels": torch.stack([row["labels"] for row in rows]),
    }


def trainer_for(folder, *, lora=False, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=50, **sizes))
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2, lora_dropout=0.1))
    rows = [
        {"input_ids": torch.randint(1, 50, (9 - i % 2,)), "labels": torch.tensor(i % 2)} for i in range(64)
    ]
    options = {"max_steps": 16, "save_strategy": "no", "learning_rate": 1e-2, "adam_epsilon": 1e-4} | options
    arguments = transformers.TrainingArguments(
        folder, logging_steps=1, warmup_steps=3, use_cpu=True, report_to=[], disable_tqdm=True, **options
    )
    return transformers.Trainer(model, arguments, data_collator=padded, train_dataset=rows, eval_dataset=rows)


def outcome(trainer, **options):
    trainer.train(**options)
    log = [[row["loss"], row["grad_norm"], row["learning_rate"]] for row in trainer.state.log_history[:-1]]
    return torch.tensor(log), trainer.evaluate()["eval_loss"], dict(trainer.model.state_dict())


@pytest.mark.parametrize(
    "options", [{}, {"lora": True}, {"gradient_accumulation_steps": 2, "optim": "adamw_torch"}], ids=str
)
def test_training_follows_eager(options, mode, tmp_path):
    fast = braze.compile(trainer_for(tmp_path, **options), mode=mode)
    got = outcome(fast)
    torch.testing.assert_close(got, outcome(trainer_for(tmp_path, **options)), rtol=1e-4, atol=1e-4)
    # The step, the clipping, the optimizer, and the evaluation.
    assert braze.stats(fast)["compiled_calls"] >= 3 * 12 + 5, braze.explain(fast)
    assert "\noptimizer:" in braze.explain(fast) and isinstance(fast, transformers.Trainer)


def test_a_checkpoint_resumes_in_eager(tmp_path):
    fast = braze.compile(trainer_for(tmp_path, save_strategy="steps", save_steps=8))
    want = outcome(fast)
    got = outcome(trainer_for(tmp_path), resume_from_checkpoint=str(tmp_path / "checkpoint-8"))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
    assert braze.stats(fast)["compiled_calls"] > 0
