"""Tensors, their history, and the mistakes that people make with them."""

import copy
import pickle
import re
import threading

import numpy as np
import pytest

import ferrule as fr


def leaf(*values):
    return fr.tensor(values, np.float32, requires_grad=True)


def test_a_gradient_of_a_gradient():
    x = fr.tensor([1.0, 2.0, 3.0], requires_grad=True)
    (g,) = fr.grad((x * x * x).sum(), [x], create_graph=True)
    g.sum().backward()
    assert x.grad.numpy().tolist() == [6.0, 12.0, 18.0]


def test_gradients_add_up_and_share_no_memory():
    a, b, seed = leaf(1, 2), leaf(3, 4), fr.tensor([1.0, 10.0])
    (a + b).backward(seed)
    a.grad.numpy()[0] = 5
    (a * b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([8, 14], [2, 12], [1, 10])


def test_no_grad_and_detach_record_nothing():
    x, seen = leaf(2), []
    with fr.no_grad():
        assert not (x * x).requires_grad
        other = threading.Thread(target=lambda: seen.append((x * x).requires_grad))
        other.start()
        other.join()
        with fr.enable_grad():
            y = x * x.detach()
    y.backward()
    assert (x.grad.item(), seen, fr.is_grad_enabled()) == (2, [True], True)


def test_hooks_see_and_replace_the_whole_gradient():
    x, seen = leaf(3), []
    y = x * 2
    y.register_hook(lambda gradient: seen.append(gradient.item()))
    handle = x.register_hook(lambda gradient: -gradient)
    loss = y * y + y
    loss.backward(retain_graph=True)
    assert (seen, x.grad.item()) == ([13], -26)
    handle.remove()
    loss.backward()
    assert x.grad.item() == 0
    x.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        x.sin().backward()
    assert fr.is_grad_enabled()


def test_grad_takes_inner_tensors_and_leaves_the_rest_alone():
    x, unused = leaf(3), leaf(1)
    y = x * x
    assert fr.grad(y.sin() * 0 + 5 * y, [y, unused], allow_unused=True)[1] is None
    assert fr.grad(5 * y, [y, x])[0].item() == 5
    assert x.grad is None
    with pytest.raises(fr.InvalidArgumentError, match="do not depend on input 0"):
        fr.grad(x * x, unused)


@pytest.mark.parametrize("goes_back", [True, False])
def test_a_history_of_100000_steps_needs_no_stack(goes_back):
    x = leaf(0)

    def work():
        y = x
        for _ in range(100_000):
            y = y + 1
        if goes_back:
            y.backward(retain_graph=True)

    usual = threading.stack_size(256 << 10)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    threading.stack_size(usual)
    assert x.grad.item() == 1 if goes_back else x.grad is None


def twice(x):
    y = x.sin().sum()
    y.backward()
    y.backward()


def after_a_step(x):
    y = x.sin().sum()
    y.backward(retain_graph=True)
    fr.optim.SGD([x]).step()
    y.backward()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (twice, "retain_graph"),
        (after_a_step, "the gradient of Sin needs has been overwritten"),
        (lambda x: x.sin().backward(), r"shape \[2\] needs a gradient"),
        (lambda x: x.detach().sum().backward(), "no history"),
        (lambda x: fr.call_operator("Atan", [x])[0].sum().backward(), "Atan has no gradient"),
        (lambda x: x + fr.ones(3), r"cannot broadcast \[2\] with \[3\]"),
        (lambda x: x.sum(1), "axis 1"),
        (lambda x: x[2], "out of range"),
        (lambda x: x[fr.tensor([5])], "out of range"),
        (lambda x: x.expand(3, 2).view(6), "has no view"),
        (lambda x: x.zero_(), "only under no_grad"),
        (lambda x: x.to("gpu"), "gpu"),
        (lambda x: fr.tensor([1], requires_grad=True), "only floats"),
        (lambda x: fr.nn.functional.mse_loss(x[:, None], x), r"shape \[2,1\], but the target has \[2\]"),
        (lambda x: fr.nn.functional.cross_entropy(x[None], fr.tensor([2])), "out of range"),
        (lambda x: fr.nn.Linear(3, 1)(x[None]), "Gemm"),
        (lambda x: fr.optim.Adam([x * 2]), "no operation's result"),
        (lambda x: fr.optim.Adam([x], lr=-1), "lr is -1"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(fr.Error, match=message):
        mistake(leaf(1, 2))


@pytest.mark.parametrize(
    "where",
    [
        -1,
        (1, slice(None, None, -1)),
        slice(-9, None, -1),
        (..., None, 2),
        slice(5, 9),
        ([1, 0], slice(1, 3)),
        np.eye(2, 3) > 0,
    ],
)
def test_indexing_is_numpys(where):
    array = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(fr.tensor(array)[where].numpy(), array[where], strict=True)


def test_types_widen_as_in_pytorch():
    whole, narrow = fr.tensor([1, 2]), fr.tensor([1.0, 2.0])
    results = (
        whole + 1,
        whole / 2,
        whole * 0.5,
        whole + narrow,
        narrow * np.float64(2),
        narrow + narrow.double(),
        (whole > 1).sum(),
    )
    assert [str(result.dtype) for result in results] == ["int64", *["float32"] * 4, "float64", "int64"]
    assert (whole + (2**60 + 1)).tolist() == [2**60 + 2, 2**60 + 3]
    assert (np.float32([1, 1]) - narrow).tolist() == [0, -1]


def test_a_parameter_is_updated_in_place_under_no_grad():
    x = same = leaf(1, 2)
    (x * x).sum().backward()
    with fr.no_grad():
        x -= 0.25 * x.grad
    assert x is same
    assert x.tolist() == [0.5, 1]


def test_show(capsys):
    x = fr.arange(1000.0).reshape(1000, 1).squeeze()
    x.show("ramp")
    x.show_shape("ramp")
    values = r"\[0, 1, 2, \.\.\., 997, 998, 999\]"
    assert re.fullmatch(rf"(ramp: tensor \w+ float\[1000\]) {values}\n\1\n", capsys.readouterr().out)


def test_random_tensors_follow_the_seed_and_their_distributions():
    def draw(seed):
        fr.manual_seed(seed)
        return [each.numpy() for each in (fr.rand(10**5), fr.randn(10**5), fr.randint(-1, 2, [999]), fr.randperm(99))]

    uniform, normal, integers, order = first = draw(5)
    np.testing.assert_equal(draw(5), first)
    assert abs(np.corrcoef(draw(6)[0], uniform)[0, 1]) < 0.02
    np.testing.assert_allclose(
        [uniform.mean(), uniform.var(), normal.mean(), normal.var()], [0.5, 1 / 12, 0, 1], atol=0.015
    )
    assert (set(integers), sorted(order)) == ({-1, 0, 1}, list(range(99)))
    assert np.mean(fr.nn.Dropout(0.25)(fr.ones(10**5)).numpy() == np.float32(4 / 3)) == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(("name", "variance"), [("xavier", 2 / (900 + 450)), ("kaiming", 2 / 900)])
@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_initializers_give_their_variance(name, kind, variance):
    weight = getattr(fr.nn.init, f"{name}_{kind}_")(fr.nn.Conv2d(100, 50, 3).weight).numpy()
    assert weight.var() == pytest.approx(variance, rel=0.03)
    assert (np.abs(weight).max() <= np.sqrt(3 * variance) * 1.0001) == (kind == "uniform")


def test_tensors_pickle_and_speak_dlpack():
    model = fr.nn.Sequential(fr.nn.Linear(2, 2), fr.nn.BatchNorm2d(2))
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(
            *({name: x.numpy() for name, x in each.state_dict().items()} for each in (model, other))
        )
        assert [p.requires_grad for p in other.parameters()] == [True] * 4
    array = np.float32([1, 2])
    assert np.shares_memory(np.from_dlpack(fr.from_dlpack(array)), array)


def test_a_group_of_an_optimizer_may_be_one_tensor():
    weight = fr.nn.Parameter(fr.ones(2))
    optimizer = fr.optim.SGD([{"params": weight, "lr": 0.25}])
    weight.sum().backward()
    optimizer.step()
    assert weight.tolist() == [0.75, 0.75]
