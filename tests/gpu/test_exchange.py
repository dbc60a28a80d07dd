"""Tensors and streams that are shared with other libraries."""

import numpy as np
import pytest

import ferrule as fr
from gpu_support import needs_gpu, session_on_gpu
from small_models import arithmetic

pytestmark = needs_gpu


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.bool_])
def test_dlpack_shares_memory_and_keeps_it_alive(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    original = fr.tensor(array, device="cuda")
    shared = fr.from_dlpack(original)
    assert (original.__dlpack_device__(), shared.device, shared.data_ptr()) == ((2, 0), "cuda", original.data_ptr())
    del original
    np.testing.assert_array_equal(shared.numpy(), array, strict=True)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_session_reads_tensors_that_are_on_the_gpu(device):
    model = arithmetic().SerializeToString()
    session = session_on_gpu(model) if device == "cuda" else fr.InferenceSession(model)
    feed = {"a": np.float32([[1, 2]]), "b": np.float32([[3]])}
    on_gpu = {name: fr.tensor(array, device="cuda") * 1 for name, array in feed.items()}
    np.testing.assert_equal(session.run(None, on_gpu), fr.InferenceSession(model).run(None, feed))


def test_what_is_read_on_the_host_is_copied_there_first():
    buffer, result = fr.DeviceBuffer(8, "cuda"), np.zeros(2, np.float32)
    buffer.copy_from_host(fr.tensor([1.0, 2.0], device="cuda"))
    buffer.copy_to_host(result)
    assert result.tolist() == [1, 2]


def test_giving_a_tensor_back_does_not_hide_a_bad_index():
    picked = fr.from_dlpack(fr.ones(3, device="cuda")).index_select(0, fr.tensor([0, 7], device="cuda"))
    with pytest.raises(fr.InvalidArgumentError, match="out of range"):
        picked.numpy()


def test_a_stream_is_known_by_its_handle():
    owner = fr.Stream("cuda")
    assert fr.Stream.from_native("cuda", owner.native_handle).native_handle == owner.native_handle != 0


def test_pytorch_and_ferrule_see_each_others_results():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    theirs = torch.arange(1 << 20, device="cuda", dtype=torch.float32) * 2
    assert torch.equal(torch.from_dlpack(fr.from_dlpack(theirs) + 1), theirs + 1)
    with pytest.raises(fr.InvalidArgumentError, match="contiguous"):
        fr.from_dlpack(theirs[::2])
