"""Compiles that no caller waits for."""

import pytest
import torch
from launch import python
from support import assert_same

import braze

LONG = """
import torch, braze

def long(x):
    for step in range(40):
        x = x + (x / (step + 1)).sin().softmax(step % 2)
    return x

def order_a_graph():
    fast = braze.compile(long)
    for size in (3, 5, 8):
        fast(torch.randn(size, 7))
    assert braze.stats(fast)["graphs"] == 0
    return fast

def assert_compiled(fast):
    braze.wait(fast)
    x = torch.randn(11, 7)
    torch.testing.assert_close(fast(x), long(x))
    assert braze.stats(fast)["compiled_calls"] == 1
"""
SCOPE = {}
exec(LONG, SCOPE)
long, order_a_graph, assert_compiled = SCOPE["long"], SCOPE["order_a_graph"], SCOPE["assert_compiled"]


def test_libtorch_serves_the_call_that_orders_a_graph():
    fast = order_a_graph()
    assert braze.stats(fast)["compiled_calls"] == 0
    assert_compiled(fast)


def test_steady_shapes_wait_by_their_fourth_call():
    fast, x = order_a_graph(), torch.randn(13, 7)
    for _ in range(4):
        assert_same(fast(x), long(x))
    assert braze.stats(fast)["compiled_calls"] > 0


def test_deterministic_runs_wait_at_once():
    fast = braze.compile(long)
    torch.use_deterministic_algorithms(True)
    try:
        for size in (3, 5, 8):
            assert_same(fast(x := torch.randn(size, 7)), long(x))
    finally:
        torch.use_deterministic_algorithms(False)
    assert braze.stats(fast)["compiled_calls"] == 1


def test_a_function_may_go_before_its_graph_comes():
    threads = torch.get_num_threads()
    for _ in range(3):
        order_a_graph()
    assert_compiled(order_a_graph())
    assert torch.get_num_threads() == threads


def test_a_failure_is_reported_by_the_next_caller(monkeypatch):
    monkeypatch.setenv("BRAZE_STRICT", "1")
    monkeypatch.setenv("BRAZE_CPU", "no-such-processor")
    fast = order_a_graph()
    with pytest.raises(RuntimeError, match="no-such-processor"):
        braze.wait(fast)
    assert_same(fast(x := torch.randn(4, 7)), long(x))


def test_fork_interrupt_and_exit_during_compiles(monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_MB", "0")
    script = """
import ctypes, os, signal, time

first, second = order_a_graph(), order_a_graph()
if (child := os.fork()) == 0:
    assert_compiled(second)
    os._exit(7)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
assert_compiled(first)

third = order_a_graph()
try:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    assert_compiled(third)

del first, second, third
for _ in range(2):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(order_a_graph()))
print("leaving")
"""
    assert python("-c", LONG + script) == "leaving\n"
