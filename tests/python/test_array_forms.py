"""However an array lies in memory, each entry that takes one reads the same numbers, or says what is wrong."""

import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from ferrule import OrtValue
from small_models import assert_same, floats, load, parse, run, tensor_identity

X = floats(3, 4)
NEGATION = parse("g (float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }")


def unaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "big-endian": lambda x: x.astype(">f4"),
    "Fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "all at once": lambda x: unaligned(x[::-1].T.astype(">f4", order="C")).T[::-1],
}


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def by_run(x):
    return -load(NEGATION).run(None, {"x": x})[0]


def by_run_into(x):
    y = np.empty_like(X)
    load(NEGATION).run_into({"y": y}, {"x": x})
    return -y


def by_binding(x):
    session = load(NEGATION)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return -binding.copy_outputs_to_cpu()[0]


def by_context(x):
    context = load(NEGATION).engine.create_context()
    context.set_input("x", x)
    context.run()
    return -context.output("y")


def by_update(x):
    value = OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    value.update_inplace(x)
    return value.numpy()


def by_constant(x):
    network = ferrule.Network()
    network.mark_output(network.add_constant(x), "y")
    return ferrule.InferenceSession(network).run(None, {})[0]


def by_buffer(x):
    buffer, y = ferrule.DeviceBuffer(X.nbytes), np.empty_like(X)
    buffer.copy_from_host(x)
    buffer.copy_to_host(y)
    return y


RUNS = {"run": by_run, "run_into": by_run_into, "IOBinding": by_binding, "ExecutionContext": by_context}
ENTRIES = RUNS | {
    "OrtValue": lambda x: by_run(OrtValue.ortvalue_from_numpy(x)),
    "OrtValue of a type": lambda x: by_run(OrtValue.ortvalue_from_numpy_with_onnx_type(x, TensorProto.FLOAT)),
    "update_inplace": by_update,
    "Network": by_constant,
    "DeviceBuffer": by_buffer,
    "tensor": lambda x: (ferrule.tensor(x) * 1).numpy(),
    "from_numpy": lambda x: (ferrule.from_numpy(x) * 1).numpy(),
    "operand": lambda x: (ferrule.zeros(3, 4) + x).numpy(),
    "copy_": lambda x: ferrule.zeros(3, 4).copy_(x).numpy(),
    "DataLoader": lambda x: next(iter(ferrule.data.DataLoader([x], 3)))[0].numpy(),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("entry", ENTRIES)
def test_an_array_in_any_form(entry, form):
    assert_same(ENTRIES[entry](FORMS[form](X)), X, tolerance=0)


@pytest.mark.parametrize("form", ["Fortran", "strided", "reversed", "unaligned", "read-only"])
def test_dlpack_in_any_form_that_it_has(form):
    x = OnlyDlpack(FORMS[form](X))
    assert_same([by_run(x), by_run(OrtValue.from_dlpack(x)), (ferrule.from_dlpack(x) * 1).numpy()], [X] * 3, 0)


@pytest.mark.parametrize("form", FORMS)
def test_an_output_is_never_written_to_a_copy(form):
    with pytest.raises(ferrule.InvalidArgumentError, match="writable, C-contiguous"):
        load(NEGATION).run_into({"y": FORMS[form](X)}, {"x": X})


@pytest.mark.parametrize(
    ("x", "fault"), [(X.astype(np.float64), "wrong type"), (X[None], "wrong rank"), (X.T, "axis 1")]
)
@pytest.mark.parametrize("entry", RUNS)
def test_an_array_that_does_not_fit(entry, x, fault):
    with pytest.raises(ferrule.InvalidArgumentError, match=rf"input 'x'.*{fault}.*declares x: tensor\(float\) \[N,4\]"):
        RUNS[entry](x)


def test_a_context_names_the_input_that_is_missing_or_unknown():
    context = load(NEGATION).engine.create_context()
    with pytest.raises(ferrule.InvalidArgumentError, match=r"'z'.*x"):
        context.set_input("z", X)
    with pytest.raises(ferrule.InvalidArgumentError, match="'x'"):
        context.run()


@pytest.mark.parametrize("x", [[300], [np.int64(300)], [np.array([1, -1])], np.int16(256)], ids=repr)
def test_integers_that_are_converted_do_not_wrap_around(x):
    with pytest.raises(ferrule.InvalidArgumentError, match=r"input 'x'.*out of"):
        run(tensor_identity(np.uint8), x=x)
    assert_same(run(tensor_identity(np.int32), x=x), [np.array(x, np.int32)])
