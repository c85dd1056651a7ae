import multiprocessing
import os
import resource
import signal

import pytest
import torch

import braze


def function(x):
    return (x.sin() @ x.t()).softmax(1)


def check(size=9):
    """Return how many kernels came from a cache. Nothing stays loaded afterwards."""
    fast = braze.compile(function)
    for _ in range(3):
        x = torch.randn(size, 5)
        torch.testing.assert_close(fast(x), function(x))
    assert braze.stats(fast)["compiled_calls"] == 2
    return braze.stats(fast)["cache_hits"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("BRAZE_CACHE_MB")
    return tmp_path / "cache"


def in_children(works):
    def start(work):
        torch.set_num_threads(1)
        work()

    children = [multiprocessing.get_context("fork").Process(target=start, args=(work,)) for work in works]
    for child in children:
        child.start()
    for child in children:
        child.join(300)
    return [child.exitcode for child in children]


def test_second_compile_finds_the_entry(folder):
    assert check() == 0
    assert len(list(folder.iterdir())) == 1
    assert folder.stat().st_mode & 0o077 == 0
    assert check() > 0


def test_default_folder(folder, monkeypatch):
    monkeypatch.delenv("BRAZE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    check()
    assert len(list((folder / "braze").iterdir())) == 1


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 processor")
def test_processors_have_their_own_entries(folder, monkeypatch):
    check()
    monkeypatch.setenv("BRAZE_CPU", "x86-64-v2")
    assert check() == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[:-1],
        lambda b: b + b"\0",
        lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:],
        lambda b: bytes(len(b)),
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    check()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert check() == 0
    assert check() > 0


def test_an_entry_under_another_s_name_is_a_miss(folder):
    check(9), check(11)
    first, second = folder.iterdir()
    contents = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(contents)
    assert (check(9), check(11)) == (0, 0)


def test_oldest_entries_make_room(folder, monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_MB", "1")
    folder.mkdir()
    for age in range(1, 9):
        (old := folder / f"{age}.braze").write_bytes(bytes(300_000))
        os.utime(old, (1000 - age, 1000 - age))
    (folder / "notes.txt").write_bytes(bytes(2_000_000))
    check()
    assert {"1.braze", "2.braze", "3.braze", "notes.txt"} < {path.name for path in folder.iterdir()}
    assert sum(path.stat().st_size for path in folder.glob("*.braze")) <= 2**20
    assert check() > 0


def test_a_folder_that_cannot_be_made_only_costs_the_caching(folder):
    folder.write_text("a file")
    assert (check(), check()) == (0, 0)
    assert folder.read_text() == "a file"


def test_bad_limit(monkeypatch):
    monkeypatch.setenv("BRAZE_CACHE_MB", "-1")
    with pytest.raises(RuntimeError, match="BRAZE_CACHE_MB is '-1'"):
        braze.compile(function)


def with_small_files(action):
    """A write past the limit fails as on a full disk or, with the default action, kills the process there."""

    def work():
        signal.signal(signal.SIGXFSZ, action)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        check(40)

    return work


@pytest.mark.filterwarnings("ignore")
def test_a_full_disk_leaves_nothing_behind(folder):
    assert in_children([with_small_files(signal.SIG_IGN)]) == [0]
    assert not list(folder.iterdir())


@pytest.mark.filterwarnings("ignore")
def test_processes_share_a_cache_while_some_die_writing(folder):
    def healthy():
        for size in (*range(2, 8), *range(2, 8)):
            check(size)

    assert (
        in_children([healthy] * 5 + [with_small_files(signal.SIG_DFL)] * 3) == [0] * 5 + [-signal.SIGXFSZ] * 3
    )
    assert len(list(folder.glob("partial-*"))) == 3
    assert in_children([lambda: check(40), healthy] * 4) == [0] * 8
