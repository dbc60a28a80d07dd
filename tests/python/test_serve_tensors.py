"""The Open Inference Protocol, through Triton's client and by hand."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from servers import save_embedder, serving
from small_encoders import encoder
from small_models import arithmetic, endless, every_kind, parse, run_peer, tensor_identity

SAMPLES = {
    "bool": np.array([True, False]),
    "uint8": np.uint8([0, 255]),
    "int64": np.int64([-(2**63), 2**63 - 1]),
    "uint64": np.uint64([0, 2**64 - 1]),
    "float16": np.float16([0.1, -65504]),
    "float32": np.float32([0.1, np.inf, np.nan]),
    "float64": np.float64([0.1, 1e300]),
    "object": np.array(["grün".encode(), b""], object),
}
A = {"name": "a", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
B = {"name": "b", "datatype": "FP32", "shape": [1, 2], "data": [[3, 4.5]]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors")
    models = {name: tensor_identity(sample.dtype, [None]) for name, sample in SAMPLES.items()}
    models |= {"bfloat16": tensor_identity(ml_dtypes.bfloat16, [None]), "sums": arithmetic(), "kinds": every_kind()}
    models["endless"] = endless()
    models["of maps"] = parse(
        "g (map(int64, float[]) x) => (float[1, 2] y) { y = ai.onnx.ml.DictVectorizer<int64_vocabulary = [4, 9]>(x) }",
        domains=[("ai.onnx.ml", 3)],
    )
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    with serving(folder, *folder.glob("*.onnx"), save_embedder(folder / "embedder")) as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def given(name, array, binary=True):
    return triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)


def test_the_server_and_its_models_describe_themselves(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("of maps") and client.is_model_ready("sums", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("sums", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("sums")["inputs"][0] == {"name": "a", "datatype": "FP32", "shape": [-1, 2]}
    assert client.get_model_config("object")["output"] == [{"name": "y", "data_type": "TYPE_STRING", "dims": [-1]}]
    assert "sums" in [model["name"] for model in client.get_model_repository_index()]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", SAMPLES)
def test_each_datatype_comes_back_whole(client, name, binary):
    sample = SAMPLES[name]
    # The client itself cannot write these as JSON.
    inputs = [given("x", sample, binary or name == "float32")]
    result = client.infer(name, inputs, outputs=[triton.InferRequestedOutput("y", binary)]).as_numpy("y")
    np.testing.assert_array_equal(result if binary or name != "object" else [each.encode() for each in result], sample)


def test_bfloat16_is_two_bytes(server):
    body = {"inputs": [{"name": "x", "datatype": "BF16", "shape": [1], "data": [1.5]}]}
    assert server.post("/v2/models/bfloat16/infer", body).json()["outputs"][0]["data"] == [1.5]
    assert (
        server.post("/v2/models/bfloat16/infer", body | {"parameters": {"binary_data_output": True}}).content[-2:]
        == b"\xc0\x3f"
    )


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_json_and_binary_data_may_be_mixed(client, compression):
    a, b = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]])
    outputs = [triton.InferRequestedOutput("product", False), triton.InferRequestedOutput("sum")]
    inputs = [given("b", b, False), given("a", a)]
    result = client.infer("sums", inputs, "1", outputs, "mine", request_compression_algorithm=compression)
    assert result.get_response()["id"] == "mine"
    np.testing.assert_array_equal([result.as_numpy("sum"), result.as_numpy("product")], [a + b, a * b])


def test_maps_and_sequences_are_json_texts(client):
    inputs = [given("text", SAMPLES["object"]), given("count", np.int64([1])), given("scores", np.float32([[1, 2]]))]
    assert [*map(json.loads, client.infer("kinds", inputs).as_numpy("maps"))] == [{"4": 1, "9": 2}]
    assert client.infer("of maps", [given("x", np.array([b'{"9": 2}'], object))]).as_numpy("y").tolist() == [[0, 2]]


def test_an_embedding_model_keeps_its_padded_rows_here(client):
    feed = {"input_ids": np.int64([[1, 2, 3]]), "attention_mask": np.int64([[1, 1, 0]])}
    result = client.infer("embedder", [given(*item) for item in feed.items()]).as_numpy("y")
    np.testing.assert_allclose(result, run_peer(encoder(), **feed)[0], atol=1e-4)


def test_a_request_may_have_a_timeout(client):
    with pytest.raises(InferenceServerException, match="408"):
        client.infer("endless", [given("x", np.float32([1]))], timeout=10_000)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"inputs": [A]}, "'b'"),
        ({"inputs": [A, A, B]}, "repeated"),
        ({"inputs": [A | {"datatype": "FP64"}, B]}, "takes FP32"),
        ({"inputs": [A | {"shape": [2**30, 2**30]}, B]}, "2 elements"),
        ({"inputs": [A | {"shape": [1, 3]}, B]}, "2 elements"),
        ({"inputs": [A | {"shape": [2, 1]}, B]}, "axis 1 must be 2"),
        ({"inputs": [A | {"data": [[1], [2]]}, B]}, "nested"),
        ({"inputs": [A | {"data": ["1", None]}, B]}, "not FP32"),
        ({"inputs": [A | {"data": [10**400, 1]}, B]}, "too large"),
        ({"inputs": [A | {"parameters": {"binary_data_size": 8}}, B]}, "8 bytes"),
        ({"inputs": [A | {"parameters": {"shared_memory_region": "x"}}, B]}, "shared_memory_region"),
        ({"outputs": [{"name": "sum", "parameters": {"classification": 3}}]}, "classification"),
        ({"outputs": [{"name": "other"}]}, "'other'"),
    ],
)
def test_a_bad_request_is_explained(server, change, named):
    response = server.post("/v2/models/sums/infer", {"inputs": [A, B]} | change)
    assert response.status_code in (400, 413) and named in response.json()["error"]


@pytest.mark.parametrize("value", [256, -1, 1.5, True])
def test_an_integer_is_never_wrapped_or_rounded(server, value):
    body = {"inputs": [{"name": "x", "datatype": "UINT8", "shape": [1], "data": [value]}]}
    assert server.post("/v2/models/uint8/infer", body).status_code == 400


def test_rows_have_a_limit(client):
    with pytest.raises(InferenceServerException, match=r"413.*2049 rows"):
        client.infer("uint8", [given("x", np.zeros(2049, np.uint8))])
