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


def test_parts_of_one_gradient_share_no_memory():
    a, b, whole, seed = leaf(0), leaf(0), leaf(0, 0), fr.tensor([1.0, 2.0])
    (fr.cat([a, b]) + whole).backward(seed)
    seed.zero_()
    assert (a.grad.item(), b.grad.item(), whole.grad.tolist()) == (1, 2, [1, 2])
    whole.grad.zero_()
    assert (a.grad.item(), b.grad.item()) == (1, 2)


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


def on_ones(op_type, *shapes, **attributes):
    return fr.call_operator(op_type, [fr.ones(*shape) for shape in shapes], attributes)


def with_length(length):
    inputs = [fr.ones(2, 1, 1), fr.ones(1, 3, 1), fr.ones(1, 3, 1), None, fr.tensor([length], np.int32)]
    return fr.call_operator("GRU", inputs, {"hidden_size": 1})


def attend(**masks):
    queries, keys = fr.ones(2, 1, 2), fr.ones(3, 1, 2)
    return fr.nn.MultiheadAttention(2, 1)(queries, keys, keys, **masks)


def with_unsteady_size(_):
    x = fr.tensor([1.0, 2.0], np.float64, requires_grad=True)
    fr.gradcheck(lambda x: x[:1] if x[0].item() > 1 else x, x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (twice, "retain_graph"),
        (after_a_step, "the gradient of Sin needs has been overwritten"),
        (lambda x: x.sin().backward(), r"shape \[2\] needs a gradient"),
        (lambda x: x.detach().sum().backward(), "no history"),
        (
            lambda x: (
                fr.call_operator("ai.onnx.ml.SVMRegressor", [x], {"coefficients": [1.0, 2.0], "rho": [0.0]})[0]
                .sum()
                .backward()
            ),
            "SVMRegressor has no gradient",
        ),
        (lambda x: x + fr.ones(3), r"cannot broadcast \[2\] with \[3\]"),
        (lambda x: x.sum(1), "axis 1"),
        (lambda x: x[2], "out of range"),
        (lambda x: x[fr.tensor([5])], "out of range"),
        (lambda x: x.expand(3, 2).view(6), "has no view"),
        (lambda x: x.expand(1), r"\[2\] does not fit into \[1\]"),
        (lambda x: x[None].expand(2), r"\[1,2\] does not fit into \[2\]"),
        (lambda x: x.expand(-1, 2), "does not fit into"),
        (lambda x: x.reshape(0, -1), "could stand for any size"),
        (lambda _: fr.tensor([1], np.uint8).clip(0, 300), "300 does not fit"),
        (lambda _: fr.maximum(fr.tensor([1], np.uint8), -1), "-1 does not fit"),
        (lambda x: fr.where(x > 0, fr.tensor([1], np.int8), 128), "128 does not fit"),
        (lambda x: fr.call_operator("Relu", [x], num_outputs=0), "no output"),
        (lambda _: on_ones("LSTM", (2, 1, 3), (1, 3, 3), (1, 3, 2), hidden_size=2), r"\[1,3,3\]"),
        (lambda _: on_ones("LSTM", (2, 1, 3), (1, 8, 3), (1, 8, 2), (1, 1), hidden_size=2), r"\[1,1\]"),
        (lambda _: on_ones("GRU", (2, 1, 3), (1, 6, 3), (1, 6, 2), hidden_size=2, direction="up"), "direction"),
        (lambda _: on_ones("BatchNormalization", (2, 3), (3,), (3,), (1,), (1,)), "BatchNormalization"),
        (lambda _: on_ones("LSTM", (2, 1, 1), (1, 0, 1), (1, 0, 0)), "at least one feature"),
        (lambda _: with_length(3), "length 3, but there are 2 steps"),
        (lambda _: fr.nn.LSTM(2, 0)(fr.ones(1, 1, 2)), "cannot be cut into 4 gates"),
        (lambda _: attend(key_padding_mask=fr.tensor([[0, 0, 1]])), "bool or floats"),
        (lambda _: attend(attn_mask=fr.ones(1, 3, 2)), r"must be \[1,2,3\]"),
        (lambda x: fr.nn.functional.cross_entropy(x[None], fr.tensor([-1])), "class -1 is out of range"),
        (lambda x: fr.nn.functional.embedding(fr.tensor([-1]), x[:, None]), "index -1 is out of range"),
        (with_unsteady_size, "number of output elements changes"),
        (lambda x: x.split(0), "pieces of size 0"),
        (lambda x: x.split(-1), "pieces of size -1"),
        (lambda x: x.zero_(), "only under no_grad"),
        (lambda x: x.to("gpu"), "gpu"),
        (lambda x: fr.tensor([1], requires_grad=True), "only floats"),
        (lambda x: fr.nn.functional.mse_loss(x[:, None], x), r"shape \[2,1\], but the target has \[2\]"),
        (lambda x: fr.nn.functional.cross_entropy(x[None], fr.tensor([2])), "out of range"),
        (lambda x: fr.nn.Linear(3, 1)(x[None]), "Gemm"),
        (lambda x: fr.optim.Adam([x * 2]), "no operation's result"),
        (lambda x: fr.optim.Adam([x], lr=-1), "lr is -1"),
        (
            lambda x: fr.nn.functional.binary_cross_entropy(fr.zeros(2), fr.zeros(2), fr.ones(3, 2)),
            "weights do not broadcast",
        ),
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


@pytest.mark.parametrize("size", [2, np.int64(2), np.uint8(2)])
def test_split_takes_one_size_of_any_integer_type(size):
    assert [part.tolist() for part in fr.arange(5).split(size)] == [[0, 1], [2, 3], [4]]


def test_a_kernel_size_may_be_an_integer_of_numpys():
    assert fr.nn.Conv2d(1, 2, np.int64(3))(fr.ones(1, 1, 5, 5)).shape == (1, 2, 3, 3)


def test_counts_beyond_any_size():
    assert [len(part) for part in fr.ones(3).chunk(2**63 - 1)] == [1, 1, 1]
    assert [len(x) for (x,) in fr.data.DataLoader(np.arange(3), 2**63 - 1)] == [3]


def test_narrow_uniform_numbers_stay_below_one():
    numbers = fr.rand(10**5, dtype=np.float16).numpy()
    assert (numbers.min(), numbers.max()) == (0, 1 - 2**-11)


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
