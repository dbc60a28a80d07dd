"""What programs that were written for ONNX Runtime do with a GPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ferrule as ort
from gpu_support import needs_gpu, needs_simulation, needs_two_gpus, session_on_gpu, take_log
from small_models import arithmetic

pytestmark = needs_gpu
CUDA = "CUDAExecutionProvider"
MODEL = arithmetic().SerializeToString()
FEED = {"a": np.float32([[1, 2]]), "b": np.float32([[3]])}
EXPECTED = ort.InferenceSession(MODEL).run(None, FEED)


def load(**options):
    return ort.InferenceSession(MODEL, ort.SessionOptions(placement=ort.Placement(least_bytes=0)), [(CUDA, options)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int64, np.uint8, np.bool_])
def test_an_ort_value_lives_on_the_gpu(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    value = ort.OrtValue.ortvalue_from_numpy(array, "cuda", 0)
    assert (value.device_name(), value.shape(), value.tensor_size_in_bytes()) == ("cuda", [2, 3], array.nbytes)
    assert value.data_type() == ort.OrtValue.ortvalue_from_numpy(array).data_type()
    address = value.data_ptr()
    value.update_inplace(array[::-1])
    assert value.data_ptr() == address == ort.OrtValue.from_dlpack(value).data_ptr()
    np.testing.assert_array_equal(value.numpy(), array[::-1], strict=True)


@pytest.mark.parametrize("is_on_gpu", [True, False])
def test_a_binding_reads_and_writes_memory_on_the_gpu(is_on_gpu):
    session = load() if is_on_gpu else ort.InferenceSession(MODEL)
    name = session.get_outputs()[0].name
    a, b = (ort.OrtValue.ortvalue_from_numpy(array, "cuda", 0) for array in FEED.values())
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", a)
    binding.bind_input("b", "cuda", 0, np.float32, b.shape(), b.data_ptr())
    binding.synchronize_inputs()
    for device in ("cuda", "cpu"):
        binding.bind_output(name, device)
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == device
        np.testing.assert_equal(binding.copy_outputs_to_cpu(), EXPECTED[:1])
    by_address, by_value = (
        ort.OrtValue.ortvalue_from_shape_and_type(EXPECTED[0].shape, np.float32, "cuda") for _ in "12"
    )
    binding.bind_output(name, "cuda", 0, np.float32, by_address.shape(), by_address.data_ptr())
    session.run_with_iobinding(binding)
    binding.bind_ortvalue_output(name, by_value)
    session.run_with_iobinding(binding)
    np.testing.assert_equal([by_address.numpy(), by_value.numpy()], EXPECTED[:1] * 2)


@needs_two_gpus
def test_device_id_chooses_the_gpu_and_values_cross_between_them():
    session = pickle.loads(pickle.dumps(load(device_id=1)))
    assert (session.engine.devices, session.get_providers()[0]) == (["cuda:1", "cpu"], CUDA)
    assert session.get_provider_options()[CUDA]["device_id"] == "1"
    assert ort.get_available_providers() == [CUDA, "CPUExecutionProvider"]
    feed = {name: ort.OrtValue.ortvalue_from_numpy(FEED[name], "cuda", ordinal) for ordinal, name in enumerate(FEED)}
    assert feed["b"].__dlpack_device__() == (2, 1)
    assert ort.from_dlpack(feed["b"]).device == "cuda:1"
    np.testing.assert_equal(session.run(None, feed), EXPECTED)
    session.set_providers([CUDA], [{"device_id": 0}])
    assert session.engine.devices[0] == ort.zeros(1, device="cuda:0").device == "cuda"


def test_a_gpu_that_is_not_there_and_a_wrong_option_are_explained(capfd):
    with pytest.raises(ort.UnsupportedError, match=r"no device 'cuda:99' \(the GPUs are numbered from 0 to"):
        load(device_id=99)
    with pytest.raises(ort.InvalidArgumentError, match="'device_id' cannot be 'first'"):
        load(device_id="first")
    with pytest.raises(ort.UnsupportedError, match="cuda:99"):
        load().io_binding().bind_output("a", "cuda", 99)
    with pytest.raises(ort.OutOfMemoryError):
        load(gpu_mem_limit=1).run(None, FEED)
    load(cudnn_conv_algo_search="DEFAULT", gpu_external_alloc=1234)
    assert [line.split("'")[2] for line in capfd.readouterr().err.splitlines()] == ["gpu_external_alloc"]


def test_the_users_stream_does_the_work():
    stream = ort.Stream("cuda")
    session = load(user_compute_stream=str(stream.native_handle))
    for _ in range(3):
        np.testing.assert_equal(session.run(None, FEED), EXPECTED)
    assert "user_compute_stream" not in pickle.loads(pickle.dumps(session)).get_provider_options()[CUDA]


@needs_simulation
def test_a_warm_run_is_one_launch_on_the_users_stream():
    session = load(user_compute_stream=1234)
    for _ in range(3):
        take_log()
        session.run(None, FEED)
    log = take_log()
    assert (log["submissions"], log["streams"]) == (1, [1234])


def model_of(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 23]> ' + text).SerializeToString()


def test_runs_on_a_users_stream_each_get_their_own_errors():
    model = model_of("g (float[8] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    options, stream = ort.SessionOptions(placement=ort.Placement(least_bytes=0)), ort.Stream("cuda")
    session = ort.InferenceSession(model, options, [(CUDA, {"user_compute_stream": stream.native_handle})])

    def errors(index):
        binding, count = session.io_binding(), 0
        binding.bind_cpu_input("x", np.zeros(8, np.float32))
        binding.bind_cpu_input("i", np.array([index]))
        binding.bind_output("y", "cuda")
        for _ in range(500):
            try:
                session.run_with_iobinding(binding)
            except ort.InvalidArgumentError:
                count += 1
        return count

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(errors, [0, 99])) == [0, 500]


def test_a_masked_key_stays_hidden_however_large_its_score():
    heads = "float16[1, 1, 2, 64]"
    model = model_of(
        f"g ({heads} q, {heads} k, {heads} v, bool[2, 2] m) => ({heads} y) {{ y = Attention(q, k, v, m) }}"
    )
    rows = {"q": [8, 8], "k": [0, 500], "v": [1, 7]}
    feed = {name: np.repeat(np.float16(values), 64).reshape(1, 1, 2, 64) for name, values in rows.items()}
    assert (session_on_gpu(model).run(None, feed | {"m": np.array([[True, False]] * 2)})[0] == 1).all()


def test_an_engine_is_built_even_if_zeros_are_no_valid_input(capfd):
    network = ort.Network.from_bytes(model_of("g (int32[4] a, int32[4] b) => (int32[4] y) { y = Div(a, b) }"))
    assert ort.Builder().build(network, ort.BuilderConfig(providers=["cuda"]))
    assert "give it samples" in capfd.readouterr().err
