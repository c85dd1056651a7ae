"""Runs programs whose shapes change, from start to end and with empty caches, against eager.

Each way has a process. They take turns, and one is suspended outside its turn, so that it pays for what it
compiles in the background.
"""

import multiprocessing
import os
import random
import resource
import signal
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor, nn, randint, randn
from torch.nn import functional
from workloads import perceptron

import braze

MODES = ("default", "reduce-overhead")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TURNS = 12
TOLERANCES = {"chat-bf16": 4e-2}
TOLERANCE = 1e-2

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


PROGRAMS: dict[str, Callable[[Compile], Program]] = {
    "embed": embed,
    "photos": photos,
    "fine-tune": fine_tune,
    "experts": experts,
    "chat": chat,
    "chat-bf16": lambda compile: chat(compile, torch.bfloat16),
}


class Outcome(NamedTuple):
    """The first four are ratios to eager."""

    whole: float
    last_third: float
    worst_request: float
    memory: float
    graphs: int
    eager_seconds: float


def _serve(name: str, way: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    compiled: list[Any] = []

    def compile(target: Any) -> Any:
        compiled.append(target if way == "eager" else braze.compile(target, mode=way))  # type: ignore[call-overload]
        return compiled[0]

    torch.manual_seed(0)
    request, count = PROGRAMS[name](compile)
    pipe.send(None)
    for turn in range(TURNS):
        pipe.recv()
        records = []
        for number in range(turn * count // TURNS, (turn + 1) * count // TURNS):
            random.seed(number)
            torch.manual_seed(number)
            start = time.perf_counter()
            result = request()
            records.append((time.perf_counter() - start, result.flatten().tolist()))
        graphs = 0 if way == "eager" else braze.stats(compiled[0])["graphs"]
        pipe.send((records, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, graphs))
    pipe.recv()


def _take_turns(name: str, caches: str) -> dict[str, list[Any]]:
    """For each way, what each of its turns has reported."""
    context = multiprocessing.get_context("spawn")
    servers: dict[str, tuple[Any, Connection]] = {}
    reports: dict[str, list[Any]] = {way: [] for way in ("eager", *MODES)}
    try:
        for way in reports:
            os.environ["BRAZE_CACHE_DIR"] = f"{caches}/{way}"
            pipe, other_end = context.Pipe()
            servers[way] = context.Process(target=_serve, args=(name, way, other_end)), pipe
            servers[way][0].start()
            other_end.close()
            pipe.recv()
        for _ in range(TURNS):
            for way, (process, pipe) in servers.items():
                os.kill(process.pid, signal.SIGCONT)
                pipe.send(None)
                reports[way].append(pipe.recv())
                os.kill(process.pid, signal.SIGSTOP)
    finally:
        for process, _ in servers.values():
            process.kill()
    return reports


def measure(name: str) -> dict[str, Outcome]:
    with tempfile.TemporaryDirectory() as caches:
        reports = _take_turns(name, caches)
    records = {way: [record for turn in turns for record in turn[0]] for way, turns in reports.items()}
    base = torch.tensor([seconds for seconds, _ in records["eager"]])
    late, outcomes = 2 * len(base) // 3, {}
    tolerance = TOLERANCES.get(name, TOLERANCE)
    for mode in MODES:
        for (_, got), (_, want) in zip(records[mode], records["eager"], strict=True):
            if not torch.dist(torch.tensor(got), torch.tensor(want)) <= tolerance * torch.tensor(want).norm():
                raise SystemExit(f"A result of '{name}' in {mode} differs from eager's.")
        times = torch.tensor([seconds for seconds, _ in records[mode]])
        _, peak, graphs = reports[mode][-1]
        if not graphs:
            raise SystemExit(f"Nothing of '{name}' was compiled in {mode}.")
        ratios = (base.sum() / times.sum(), base[late:].sum() / times[late:].sum(), (times / base)[1:].max())
        whole, last_third, worst = map(float, ratios)
        memory = peak / reports["eager"][-1][1]
        outcomes[mode] = Outcome(whole, last_third, worst, memory, graphs, float(base.sum()))
    return outcomes


COLUMNS = ("Program", "Eager, s", "Mode", "Whole run", "Last third", "Worst request", "Memory", "Graphs")


def rows_of(name: str, outcomes: dict[str, Outcome]) -> list[Sequence[str]]:
    return [
        (
            f"`{name}`", f"{of.eager_seconds:.1f}", f"`{mode}`", f"{of.whole:.2f}x", f"{of.last_third:.2f}x",
            f"{of.worst_request:.1f}", f"{of.memory:.2f}", str(of.graphs),
        )
        for mode, of in outcomes.items()
    ]  # fmt: skip
