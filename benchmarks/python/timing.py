"""Times calls in turns, so that noise hits all alike."""

import statistics
import time
from collections.abc import Callable, Sequence

TURN_SECONDS = 0.3


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def latencies(calls: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """By round and call, the median of a turn. Its first calls let the last turn's threads fall asleep."""

    def turn(call: Callable[[], object]) -> float:
        times: list[float] = []
        while sum(times) < TURN_SECONDS or len(times) < 6:
            times.append(seconds_of(call))
        return statistics.median(times[2:])

    return [[turn(call) for call in calls] for _ in range(rounds + 1)][1:]
