"""Whole programs as people write them: their shapes, rates and data keep changing."""

import random
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torchvision
from torch import Tensor, nn, randint, randn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset, random_split
from torchvision import transforms
from workloads import perceptron

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

Compile = Callable[[Any], Any]
Program = tuple[Callable[[], Tensor], int]
"""One request, and how many there are. A request draws its inputs from the global generators."""


def pretrained(name: str, kind: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name, **options)


def minilm(kind: str = "AutoModel", **options: Any) -> Any:
    return pretrained(MINILM, kind, **options)


def language_model(dtype: torch.dtype) -> Any:
    return pretrained(SMOLLM, "AutoModelForCausalLM", dtype=dtype)


def sentences(count: int, longest: int) -> dict[str, Tensor]:
    lengths = [random.randint(min(5, longest), longest) for _ in range(count)]
    mask = nn.utils.rnn.pad_sequence([torch.ones(n, dtype=torch.int64) for n in lengths], batch_first=True)
    return {"input_ids": mask * randint(1000, 29000, mask.shape), "attention_mask": mask}


def embed(compile: Compile) -> Program:
    model = torch.no_grad()(compile(minilm()))

    def request() -> Tensor:
        batch = sentences(random.choice((1, 1, 1, 2, 3, 4, 8)), 2 ** random.randint(4, 7))
        weights = functional.normalize(batch["attention_mask"].float(), p=1)
        return torch.einsum("bl,blf->bf", weights, model(**batch).last_hidden_state)

    return request, 600


def photos(compile: Compile) -> Program:
    model = torch.no_grad()(compile(torchvision.models.resnet18().eval()))
    return lambda: model(torch.rand(1, 3, 8 * random.randint(20, 40), 8 * random.randint(20, 40))), 300


def fine_tune(compile: Compile) -> Program:
    model = minilm("AutoModelForSequenceClassification", num_labels=3).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=72)

    def learn(batch: dict[str, Tensor], labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss: Tensor = model(**batch, labels=labels).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        warm_up.step()
        return loss.detach()

    step = compile(learn)
    return lambda: step(sentences(8, random.randint(20, 64)), randint(3, (8,))), 72


class Mixture(nn.Module):
    """Each row goes to its two best experts."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, count)
        self.experts = nn.ModuleList(perceptron([width, 2 * width, width]) for _ in range(count))

    def forward(self, x: Tensor) -> Tensor:
        normal = self.norm(x)
        best = self.gate(normal).softmax(1).topk(2)
        for number, expert in enumerate(self.experts):
            rows, places = (best.indices == number).nonzero(as_tuple=True)
            x = x.index_add(0, rows, best.values[rows, places].unsqueeze(1) * expert(normal[rows]))
        return x


def experts(compile: Compile) -> Program:
    model = nn.Sequential(Mixture(128, 4), Mixture(128, 4), nn.Linear(128, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    def learn(x: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = compile(learn)
    return lambda: step(randn(512, 128), randint(10, (512,))), 600


def chat(compile: Compile, dtype: torch.dtype = torch.float32) -> Program:
    model = compile(language_model(dtype))

    def request() -> Tensor:
        prompt = randint(200, 9000, (1, random.randint(10, 70)))
        # Every way goes on with the same tokens, so that all their logits can be compared.
        answer = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=32, do_sample=False,
            logits_processor=[lambda _, scores: scores.index_fill(1, randint(200, 9000, (1,)), 1e4)],
            output_logits=True, return_dict_in_generate=True,
        )  # fmt: skip
        return torch.cat(answer.logits)[:, ::100]

    return request, 12


def recipe(compile: Compile) -> Program:
    model = perceptron([40, 128, 128, 1])
    average = torch.optim.swa_utils.AveragedModel(
        model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn()
    )
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-4, momentum=0.9)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-4, total_steps=9601)

    @compile
    def step(x: Tensor, y: Tensor) -> float:
        optimizer.zero_grad()
        loss = functional.huber_loss(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        average.update_parameters(model)
        return loss.item()

    return lambda: torch.tensor(sum(map(step, randn(200, 16, 40), randn(200, 16, 1)))), 48


def epochs(compile: Compile, model: nn.Module, loader: DataLoader[Any]) -> Program:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    @compile
    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    batches: Iterable[list[Tensor]] = compile(loader)
    return lambda: torch.stack([step(*batch) for batch in batches]).sum(), 12


def events_epochs(compile: Compile) -> Program:
    rows = random_split(TensorDataset(randn(120_000, 8), randint(2, (120_000,))), [100_000, 20_000])[0]
    return epochs(compile, perceptron([8, 128, 64, 64, 64, 32, 2]), DataLoader(rows, 5000, shuffle=True))


def cifar_epochs(compile: Compile) -> Program:
    # Noise takes the place of a download.
    pictures = object.__new__(torchvision.datasets.CIFAR10)
    pictures.data, pictures.targets = (
        randint(256, (1536, 32, 32, 3)).byte().numpy(),
        randint(10, (1536,)).tolist(),
    )
    augment = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.GaussianBlur(3)]
    pictures.transform = transforms.Compose(
        [*augment, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    )
    pictures.target_transform = None
    model = nn.Sequential()
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        model.extend([nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()])
    model.extend([nn.Flatten(), nn.Linear(128 * 4 * 4, 10)])
    return epochs(compile, model, DataLoader(pictures, 128, shuffle=True))


PROGRAMS: dict[str, Callable[[Compile], Program]] = {
    "embed": embed,
    "photos": photos,
    "fine-tune": fine_tune,
    "experts": experts,
    "chat": chat,
    "chat-bf16": lambda compile: chat(compile, torch.bfloat16),
    "recipe": recipe,
    "events-epochs": events_epochs,
    "cifar-epochs": cifar_epochs,
}
