"""Streams, events, threads, and the caller's own graphs."""

import gc
import threading

import pytest
import torch
from gpu_support import calls_of, layer, needs_gpu, randn, warmed
from support import lockstep, skipped_calls
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

import braze

pytestmark = needs_gpu


def test_work_goes_to_the_callers_stream(mode):
    weight = randn(8, 6)
    compiled = warmed(layer, randn(5, 8), weight, mode=mode)
    for stream in (torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()) * 2:
        with torch.cuda.stream(stream):
            x = randn(5, 8)
            assert_close(compiled(x, weight), layer(x, weight))


def test_streams_that_wait_for_each_other_inside_a_call(mode):
    side = torch.cuda.Stream()

    def function(x):
        main, y = torch.cuda.current_stream(), x.sin()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            z = y * 2
        main.wait_stream(side)
        return y, z

    compiled = lockstep(calls_of(function, (40,)), mode, calls=6)
    assert skipped_calls(compiled) == 0


def test_an_event_from_inside_a_call_follows_its_ops(mode):
    side = torch.cuda.Stream()

    def function(x, event):
        y = x.sin()
        event.record()
        return y

    compiled, event = braze.compile(function, mode=mode), torch.cuda.Event()
    for _ in range(7):
        x = randn(40)
        y = compiled(x, event)
        side.wait_event(event)
        with torch.cuda.stream(side):
            seen = y.cpu()
        assert_close(seen, x.cpu().sin())
    assert braze.stats(compiled)["compiled_calls"] == 6


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_the_second_gpu(mode):
    def function(x):
        return layer(x, x.t()) + torch.ones(1, device=x.device)

    def drive(compiled, call):
        return compiled(torch.randn(5, 8).cuda(call % 2))

    assert braze.stats(lockstep(lambda: (function, drive), mode))["graphs"] == 2
    lockstep(calls_of(lambda x: (x.sin().cuda(1) * 2).cuda(0) + x, (7,)), mode)


def test_threads_share_a_function(mode):
    weight = randn(8, 6)
    compiled, errors = warmed(layer, randn(5, 8), weight, mode=mode), []

    def serve(stream):
        with torch.cuda.stream(stream):
            for x in (torch.full((5, 8), step / 50, device="cuda") for step in range(30)):
                errors.append((compiled(x, weight) - layer(x, weight)).abs().max().item())

    threads = [threading.Thread(target=serve, args=(stream,)) for stream in (None, None, torch.cuda.Stream())]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 90 and max(errors) < 1e-5


def test_the_callers_own_capture_gets_eager_ops(mode):
    x = randn(9)
    compiled, graph = warmed(lambda x: x.sin() + 1, x, mode=mode), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = compiled(x)
    graph.replay()
    assert_close(y, x.sin() + 1)
    assert braze.stats(compiled)["compiled_calls"] == 3 and "the caller captures" in braze.explain(compiled)


@pytest.mark.parametrize("wait", [torch.cuda.Event.wait, torch.cuda.Event.synchronize])
def test_a_wait_is_never_skipped(wait, mode):
    side, ready, double = torch.cuda.Stream(), torch.cuda.Event(), braze.compile(lambda x: x * 2)
    compiled = braze.compile(lambda batch: (getattr(ready, wait.__name__)(), batch + 1)[1], mode=mode)
    for _ in range(8):
        x = randn(9)
        with torch.cuda.stream(side):
            batch = double(x)
            ready.record()
        assert_close(compiled(batch), x * 2 + 1)
    assert braze.stats(compiled)["compiled_calls"] == 7


@pytest.mark.parametrize("wait", [torch.cuda.synchronize, lambda: torch.cuda.current_stream().synchronize()])
def test_a_wait_inside_a_call_is_for_its_ops_too(wait, mode):
    side, compiled = torch.cuda.Stream(), braze.compile(lambda x: (x * 2, wait())[0], mode=mode)
    for _ in range(7):
        x = randn(9)
        with torch.cuda.stream(side):
            y = compiled(x)
        assert_close(y.cpu(), x.cpu() * 2)
    assert braze.stats(compiled)["compiled_calls"] == 6


def test_a_replay_of_the_callers_graph_keeps_its_place(mode):
    order = []

    class Graph(torch.cuda.CUDAGraph):
        def replay(self):
            super().replay()
            order.append(braze.stats(compiled)["graph_breaks"])

    graph = Graph()
    with torch.cuda.graph(graph):
        torch.ones(3, device="cuda")
    compiled = braze.compile(lambda x: (x.sin(), graph.replay(), x.cos()), mode=mode)
    for _ in range(7):
        compiled(randn(3))
    assert order == [0, 1, 1, 1, 1, 1, 1]


def test_a_capture_may_begin_inside_a_call():
    def function(x):
        y, graph = x * 2, torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            z = y + 1
        graph.replay()
        return z.clone()

    lockstep(calls_of(function, (5,)), calls=3)


def test_a_function_may_end_during_a_capture():
    compiled, graph = warmed(torch.sin, x := randn(3)), torch.cuda.CUDAGraph()
    # The end of another test's CUDAGraph would spoil the capture, with or without Braze.
    gc.collect()
    with torch.cuda.graph(graph):
        y = x + 1
        del compiled
        gc.collect()
    graph.replay()
    assert_close(y, x + 1)


def test_a_stream_that_the_function_names_is_not_taken_for_the_current_one():
    side = torch.cuda.Stream()

    def function(x):
        with torch.cuda.stream(side):
            return x * 2

    x = randn(9)
    with torch.cuda.stream(side):
        compiled = warmed(function, x)
        compiled(x)
    skipped = skipped_calls(compiled)
    assert_close([compiled(x) for _ in range(5)], [x * 2] * 5)
    assert skipped_calls(compiled) == skipped > 0


@pytest.mark.parametrize(
    "setting",
    [
        lambda: sdpa_kernel(SDPBackend.MATH),
        lambda: torch.backends.cudnn.flags(enabled=False),
        lambda: torch.device("cuda"),
    ],
)
def test_settings_around_a_call_take_effect(setting, mode):
    weight = randn(8, 8, 1, 1).bfloat16()

    def function(x):
        x = x.bfloat16()
        images = functional.conv2d(x.contiguous(memory_format=torch.channels_last), weight)
        return images, functional.scaled_dot_product_attention(x, x, x, dropout_p=0.25), torch.ones(2)

    def drive(function, call):
        x = randn(1, 8, 4, 8)
        with setting() if call > 5 else torch.device("cpu"):
            return function(x)

    lockstep(lambda: (function, drive), mode)
