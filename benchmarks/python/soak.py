"""Resident memory while a small BERT serves requests of random shapes."""

import argparse
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from programs import sentences

import braze

REQUESTS = 20_000
REPORTS = 10


def resident_mib() -> int:
    fields = Path("/proc/self/status").read_text().split()
    return int(fields[fields.index("VmRSS:") + 1]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="how many send requests")
    parser.add_argument("--mode", choices=("default", "reduce-overhead"), default="default")
    arguments = parser.parse_args()
    if arguments.threads < 1:
        parser.error("it takes at least one thread")
    random.seed(0)
    config = transformers.BertConfig(
        hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
    )
    model = braze.compile(transformers.BertModel(config).eval(), mode=arguments.mode)

    @torch.no_grad()
    def request(_: int) -> None:
        model(**sentences(random.randint(1, 8), random.randint(2, 128)))

    print("| Requests | Compiled | Graphs | Resident, MiB |\n|---|---|---|---|")
    with ThreadPoolExecutor(arguments.threads) as pool:
        for _ in range(REPORTS):
            list(pool.map(request, range(REQUESTS // REPORTS)))
            counts = braze.stats(model)
            row = (counts["calls"], counts["compiled_calls"], counts["graphs"], resident_mib())
            print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
