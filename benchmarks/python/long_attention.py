"""Times attention over long sequences, forward and backward, beside eager's fused kernel."""

import argparse
import statistics
import timeit
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import braze

FEATURES = 64


def attend(query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> tuple[Tensor, ...]:
    output = scaled_dot_product_attention(query, key, value, is_causal=is_causal)
    return output, *torch.autograd.grad(output, (query, key, value), output.detach())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--heads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    shape = (1, arguments.heads, arguments.tokens, FEATURES)
    for is_causal in (True, False):
        query, key, value = (torch.randn(shape, requires_grad=True) for _ in range(3))
        eager = partial(attend, query, key, value, is_causal)
        compiled = braze.compile(eager, fullgraph=True)
        compiled()
        torch.testing.assert_close(compiled(), eager(), rtol=1e-4, atol=1e-4)
        if braze.stats(compiled)["fallback_ops"] or not braze.stats(compiled)["compiled_calls"]:
            raise SystemExit(braze.explain(compiled))
        rounds = [
            [timeit.timeit(way, number=1) for way in (eager, compiled)] for _ in range(arguments.rounds)
        ]
        milliseconds = 1e3 * statistics.median(theirs for theirs, _ in rounds)
        speedup = statistics.median(theirs / ours for theirs, ours in rounds)
        print(f"{'causal' if is_causal else 'full':6} eager {milliseconds:.0f} ms, speedup {speedup:.2f}x")


if __name__ == "__main__":
    main()
