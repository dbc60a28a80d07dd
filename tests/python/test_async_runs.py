"""`run_async` under a burst, and when the program ends."""

import queue
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import ferrule
from conftest import output_of
from small_models import arithmetic, load

FEED = {"a": np.ones((1, 2), np.float32), "b": np.ones((1, 2), np.float32)}


def test_a_burst_shares_a_few_threads():
    session, threads, go, done = load(arithmetic()), set(), threading.Event(), threading.Semaphore(0)

    def callback(*_):
        threads.add(threading.current_thread())
        go.wait()
        done.release()

    count = 3 * ferrule._native.most_async_runs()
    futures = [session.run_async(["sum"], FEED | {"b": FEED["b"] * i}, callback) for i in range(count)]
    go.set()
    assert [future.result()[0][0, 0] for future in futures] == list(range(1, count + 1))
    assert all(done.acquire(timeout=60) for _ in futures)
    assert len(threads) <= count // 3


def test_a_callback_that_raises_is_reported_and_the_queue_goes_on(monkeypatch):
    session, reported = load(arithmetic()), threading.Semaphore(0)
    monkeypatch.setattr(threading, "excepthook", lambda _: reported.release())
    futures = [session.run_async(None, FEED, lambda *_: 1 / 0) for _ in range(40)]
    assert all(reported.acquire(timeout=60) for _ in futures)
    assert session.run_async(["sum"], FEED).result(60)[0].tolist() == [[2, 2]]


def test_callbacks_may_wait_for_other_runs():
    session, sums = load(arithmetic()), queue.SimpleQueue()
    for _ in range(40):
        session.run_async(None, FEED, lambda *_: sums.put(session.run_async(["sum"], FEED).result(60)[0].sum()))
    assert [sums.get(timeout=60) for _ in range(40)] == [4] * 40


def test_runs_end_before_exit_handlers_and_before_a_child_of_multiprocessing_does(binding_models):
    code = """
import atexit, multiprocessing, os, sys, time, ferrule
session, feed = ferrule.InferenceSession(sys.argv[1]), {"a": [[1, 2]], "b": [[1, 2]]}
def submit():
    for _ in range(6):
        session.run_async(None, feed, lambda *_: (time.sleep(0.05), os.write(1, b".")))
child = multiprocessing.get_context("fork").Process(target=submit)
child.start()
child.join()
atexit.register(os.write, 1, b"!")
submit()
"""
    assert output_of(sys.executable, "-c", code, binding_models / "sum.onnx", timeout=120) == "." * 12 + "!"


def test_a_program_that_ends_still_gets_its_callbacks_and_a_forked_child_its_runs(binding_models):
    code = """
import os, sys, time, ferrule
session, feed = ferrule.InferenceSession(sys.argv[1]), {"a": [[1, 2]], "b": [[1, 2]]}
for _ in range(20):
    session.run_async(None, feed, lambda *_: (time.sleep(0.02), os.write(1, b".")))
if os.fork() == 0:
    os._exit(len(session.run_async(None, feed).result(60)))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
"""
    assert output_of(sys.executable, "-c", code, binding_models / "sum.onnx", timeout=120) == "." * 20


@pytest.mark.parametrize("wait", ["futures[0].result()", "time.sleep(999)"])
def test_ctrl_c_abandons_the_runs(wait, binding_models):
    code = f"""
import os, signal, sys, threading, time, ferrule
signal.signal(signal.SIGINT, signal.default_int_handler)
session = ferrule.InferenceSession(sys.argv[1])
futures = [session.run_async(None, {{"x": [1]}}) for _ in range(50)]
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
{wait}
"""
    result = subprocess.run(
        [sys.executable, "-c", code, binding_models / "endless.onnx"], capture_output=True, timeout=60
    )
    assert result.returncode == -signal.SIGINT
