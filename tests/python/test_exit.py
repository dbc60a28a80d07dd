"""A program may end while other threads are still in the engine."""

import subprocess
import sys

import pytest

from conftest import output_of

PROGRAM = """
import sys, threading, time
import numpy as np
import ferrule

# Built apart from this module's names, so that the engine does not keep those alive.
kernel = eval("lambda inputs, _: (started.set(), sleep(0.02), inputs)[2]", scope := dict(sleep=time.sleep))
started = scope["started"] = threading.Event()
slow = ferrule.CustomOperator("Slow", eval("lambda types, _: types", scope), kernel)
network = ferrule.Network([slow])
x = network.add_input("x", np.float32, [100_000])
network.mark_output(network.add_operator("Slow", [x])[0], "slow")
network.mark_output(network.add_softmax(x), "quick")
session, feed = ferrule.InferenceSession(network), {"x": np.zeros(100_000, np.float32)}

def serve(output):
    def loop(run=session.run, feed=feed, done=started.set):
        while True:
            run([output], feed)
            done()
    threading.Thread(target=loop, daemon=True).start()

def enqueue(stream):
    context = session.engine.create_context()
    context.set_input("x", feed["x"])
    for _ in range(100):
        context.enqueue(stream)

# Gives the other threads time to ask for the GIL while Python shuts down.
sys.lingering = type("Lingering", (), {"__del__": eval("lambda self: sleep(0.1)", scope)})()
"""


@pytest.mark.parametrize(
    "work",
    ["serve('quick')", "serve('slow')", "enqueue(None)", "enqueue(sys.__dict__.setdefault('s', ferrule.Stream()))"],
)
def test_exit_with_work_in_progress(work):
    program = f"{PROGRAM}\n{work}\nstarted.wait()\nsys.exit(7)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (7, "")


def test_the_library_destroys_nothing_at_exit(build_folder):
    """Other threads may still be using it. Only the standard streams' own guard registers itself."""
    listing = output_of("nm", "--undefined-only", build_folder / "libferrule.a")
    objects = [text for text in listing.split("\n\n") if " __cxa_atexit" in text and "ios_base4Init" not in text]
    assert [text.split()[0] for text in objects] == []
