"""A compiled step does what the same function does eagerly."""

import dataclasses
import sys
import threading
import time
import types

import numpy as np
import pytest

import ferrule as fr
from ferrule import nn
from ferrule.optim import lr_scheduler

F = nn.functional


def images():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3)
    return nn.Sequential(*layers, nn.Linear(16, 5)), lambda batch: fr.randn(batch, 2, 6, 6)


class Text(nn.Module):
    def __init__(self):
        self.words, self.norm, self.out = nn.Embedding(40, 8, padding_idx=0), nn.LayerNorm(8), nn.Linear(8, 5)
        self.attention, self.memory = nn.MultiheadAttention(8, 2, batch_first=True), nn.LSTM(8, 8, batch_first=True)

    def forward(self, ids):
        x = self.words(ids)
        return self.out(self.memory(self.norm(x + self.attention(x, x, x)[0]))[0][:, -1])


MODELS = {"images": images, "text": lambda: (Text(), lambda batch: fr.randint(0, 20, (batch, 4)))}
OPTIMIZERS = {
    "SGD": lambda parameters: fr.optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=0.01),
    "Adagrad": lambda parameters: fr.optim.Adagrad(parameters, eps=1e-3),
    "AdamW": lambda parameters: fr.optim.AdamW(parameters, 0.01, eps=1e-3),
}


def train(wrap, model_name, optimizer_name, style):
    fr.manual_seed(3)
    model, make_input = MODELS[model_name]()
    optimizer = OPTIMIZERS[optimizer_name](model.parameters())
    schedule = lr_scheduler.ExponentialLR(optimizer, 0.9)
    traces = []

    def step(batch, *, updates):
        traces.append(None)
        if style != "accumulating":
            optimizer.zero_grad()
        loss = F.cross_entropy(model(batch["x"]), batch["y"])
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5) if style == "clipping" else loss
        if updates or style != "accumulating":
            optimizer.step()
        if updates and style == "accumulating":
            optimizer.zero_grad()
        return {"loss": loss, "norm": norm}

    run, history = wrap(step), []
    for number in range(16):
        if number == 8:
            model.freeze("*bias")
        if number == 12:
            model.eval()
        results = run({"x": make_input(6), "y": fr.randint(0, 5, (6,))}, updates=number % 2 == 1)
        history.append([float(results["loss"]), float(results["norm"])])
        schedule.step()
    return history, [x.numpy() for x in (model.state_dict() | optimizer.state_dict()).values()], len(traces)


@pytest.mark.parametrize("style", ["plain", "clipping", "accumulating"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("model", MODELS)
def test_losses_weights_statistics_and_random_numbers_are_the_eager_ones(model, optimizer, style, capfd):
    history, state, traces = train(fr.compile, model, optimizer, style)
    expected_history, expected_state, _ = train(lambda step: step, model, optimizer, style)
    np.testing.assert_allclose(history, expected_history, rtol=1e-4)
    for actual, expected in zip(state, expected_state, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)
    assert (traces, capfd.readouterr().err) == (6, "")


def test_tensors_from_outside_are_read_anew_and_each_shape_is_traced_once():
    offsets, shapes = fr.zeros(1), []

    @fr.compile
    def step(x):
        shapes.append(x.shape)
        offsets.copy_(offsets.clone() + 1)
        return x + offsets

    assert [step(np.zeros(size, np.float32)).tolist() for size in (1, 2, 1)] == [[1], [2, 2], [3]]
    offsets.copy_(fr.tensor([10.0]))
    assert (step(fr.zeros(1)).tolist(), shapes) == ([11], [(1,), (2,)])


def test_a_tensor_whose_value_has_been_compiled_in_is_watched():
    exponent, factor = fr.tensor(2.0), fr.tensor(1.0)
    step = fr.compile(lambda x: x**exponent * factor.item())
    results = []
    for changed in (factor, exponent, factor):
        results.append(step(fr.tensor(3.0)).item())
        changed.copy_(changed + 1)
    assert results == [9, 18, 54]


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        (lambda loss, weight, optimizer: loss.item(), "no elements to read"),
        (lambda loss, weight, optimizer: (weight * 2).detach(), "after the optimizer's step"),
        (lambda loss, weight, optimizer: optimizer.param_groups[0].__setitem__("lr", 1), "sets a learning rate"),
    ],
)
def test_what_cannot_be_compiled_runs_eagerly_and_says_why(finish, reason, capfd):
    weight = nn.Parameter(fr.zeros(2))
    optimizer = fr.optim.SGD([weight], lr=1)

    @fr.compile
    def step(x):
        optimizer.zero_grad()
        (loss := (weight * x).sum()).backward()
        optimizer.step()
        return finish(loss, weight, optimizer)

    for _ in range(2):
        step(fr.ones(2))
    assert (weight.tolist(), capfd.readouterr().err.count(reason)) == ([-2, -2], 1)


@dataclasses.dataclass
class Batch:
    x: fr.Tensor
    factor: float


class Holder:
    def __init__(self, **members):
        vars(self).update(members)


def members_that_change(kind):
    def results(wrap):
        step, batch = wrap(lambda batch: batch.x * batch.factor), kind(x=fr.ones(2), factor=2)
        yield step(batch)
        batch.x = fr.zeros(2) + 3
        yield step(batch)
        batch.factor = 5
        yield step(batch)

    return results


def hooks_that_come_and_go(wrap):
    weight = nn.Parameter(fr.ones(2))
    step = wrap(lambda x: fr.grad((weight * x).sum(), [weight])[0] + (weight * 0).detach())
    yield step(fr.ones(2))
    handle = weight.register_hook(lambda gradient: gradient * 3)
    yield step(fr.ones(2))
    handle.remove()
    yield step(fr.ones(2))


def a_mode_that_a_method_reads(wrap):
    class Model(nn.Module):
        def scaled(self, x):
            return x * (2 if self.training else 3)

    step = wrap((model := Model()).scaled)
    yield step(fr.ones(2))
    model.eval()
    yield step(fr.ones(2))


def state_that_an_abandoned_trace_has_set(wrap):
    class Model(nn.Module):
        def forward(self, x):
            self.total, self.calls = self.total + x, self.calls + 1
            return self.total * x.sum().item() + self.calls

    model = Model()
    model.total, model.calls = fr.zeros(2), 0
    step = wrap(model)
    return (step(fr.ones(2)) for _ in range(2))


def an_argument_that_is_overwritten(wrap):
    buffer = fr.ones(2)
    step = wrap(lambda x: (buffer.copy_(buffer + 1), x * 2)[1])
    return (step(x) for x in (fr.ones(2), buffer, buffer))


def a_view_that_is_overwritten(wrap):
    buffer = fr.ones(4)

    def step(x):
        view = buffer.reshape(2, 2)
        buffer.copy_(buffer + x)
        return view * 1

    yield wrap(step)(fr.ones(4))


def numbers_that_are_read(wrap):
    optimizer, bound = fr.optim.SGD([nn.Parameter(fr.ones(1))], lr=1), np.array(2, np.float32)
    shared = fr.from_numpy(bound)
    step = wrap(lambda x: x.clip(None, shared) * optimizer.param_groups[0]["lr"])
    yield step(fr.ones(2))
    bound[...] = 0.5
    yield step(fr.ones(2))
    optimizer.param_groups[0]["lr"] = 3
    yield step(fr.ones(2))


def a_bad_label_of_a_loss_that_is_not_returned(wrap):
    heads = nn.ModuleList([nn.Linear(2, 3), nn.Linear(2, 3)])
    optimizer = fr.optim.SGD(heads.parameters(), lr=1)

    @wrap
    def step(x, labels):
        sum(F.cross_entropy(head(x), each) for head, each in zip(heads, labels, strict=True)).backward()
        optimizer.step()

    with pytest.raises(fr.InvalidArgumentError):
        step(fr.ones(1, 2), [fr.tensor([7]), fr.tensor([0])])
    return heads.parameters()


@pytest.mark.parametrize(
    "results",
    [
        *map(members_that_change, (Batch, types.SimpleNamespace, Holder)),
        hooks_that_come_and_go,
        a_mode_that_a_method_reads,
        state_that_an_abandoned_trace_has_set,
        an_argument_that_is_overwritten,
        a_view_that_is_overwritten,
        numbers_that_are_read,
        a_bad_label_of_a_loss_that_is_not_returned,
    ],
)
def test_nothing_goes_stale(results):
    def listed(wrap):
        fr.manual_seed(1)
        return [result.tolist() for result in results(wrap)]

    assert listed(fr.compile) == listed(lambda step: step)


def test_a_result_that_is_to_be_differentiated_keeps_its_history():
    layer = nn.Linear(2, 1)
    fr.compile(layer)(fr.ones(3, 2)).sum().backward()
    assert layer.bias.grad.tolist() == [3]


def test_a_tensor_that_is_kept_is_refused():
    kept = []
    with pytest.raises(fr.InvalidArgumentError, match="keeps a tensor"):
        fr.compile(lambda x: kept.append(x + 1))(fr.ones(2))
    with pytest.raises(fr.UnsupportedError, match="no elements"):
        kept[0] * 2


@pytest.mark.parametrize("index", [-1, 4])
def test_a_bad_index_changes_no_weight(index):
    table = nn.Embedding(4, 2)
    optimizer, before = fr.optim.SGD(table.parameters(), lr=1), table.weight.tolist()

    @fr.compile
    def step(ids):
        table(ids).sum().backward()
        optimizer.step()

    with pytest.raises(fr.InvalidArgumentError, match="out of range"):
        step(fr.tensor([0, index]))
    assert (table.weight.tolist(), optimizer.state_dict()["0.steps"].item()) == (before, 0)


@pytest.mark.parametrize(("precision", "bound"), [("high", 1e-3), ("medium", 1e-2)])
def test_matmul_precision_bounds_the_error_of_gradients_and_lets_infinity_through(precision, bound):
    x, weight = fr.randn(512, 256), nn.Parameter(fr.randn(256, 256))
    (expected,) = fr.grad((x @ weight).square().sum(), [weight])
    fr.set_float32_matmul_precision(precision)
    try:
        assert fr.get_float32_matmul_precision() == precision
        (actual,) = fr.grad((x @ weight).square().sum(), [weight])
        weight.detach().numpy()[0, 0] = np.inf
        assert np.isinf((x @ weight).detach().numpy()).sum() == 512
    finally:
        fr.set_float32_matmul_precision("highest")
    assert np.linalg.norm((actual - expected).numpy()) <= bound * np.linalg.norm(expected.numpy())


def test_a_long_operation_lets_other_threads_run():
    x, has_run, is_armed = fr.randn(512, 512), threading.Event(), []

    def other():
        while not is_armed:
            time.sleep(0.001)
        has_run.set()

    interval, thread = sys.getswitchinterval(), threading.Thread(target=other)
    thread.start()
    sys.setswitchinterval(1000)  # Python itself then never takes the GIL away.
    try:
        is_armed.append(True)
        assert any((x @ x) is not None and has_run.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()
