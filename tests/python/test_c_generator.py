"""The Generator through the C interface."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_float, c_int64, c_size_t, c_void_p

import pytest

import ferrule
from small_decoders import save_decoder


class Token(ctypes.Structure):
    _fields_ = (
        ("id", c_int64),
        ("logprob", c_float),
        ("top_count", c_size_t),
        ("top_ids", POINTER(c_int64)),
        ("top_logprobs", POINTER(c_float)),
    )


@pytest.fixture
def call(build_folder):
    library = ctypes.CDLL(build_folder / "libferrule.so")
    library.ferrule_error_message.restype = c_char_p

    def call(name, *arguments):
        function = getattr(library, f"ferrule_{name}")
        function.restype = None if name.endswith("release") else c_void_p
        if error := function(*arguments):
            message = library.ferrule_error_message(c_void_p(error)).decode()
            call("error_release", c_void_p(error))
            raise RuntimeError(message)

    return call


def texts(*settings):
    return (c_char_p * len(settings))(*(setting.encode() for setting in settings)), c_size_t(len(settings))


def generate(call, folder, *settings):
    generator, stream, token, tokens = c_void_p(), c_void_p(), POINTER(Token)(), []
    call("generator_open", bytes(folder), None, *texts("max_length=20", "kv_cache_type=float16"), byref(generator))
    try:
        prompt = (c_int64 * 2)(1, 2), c_size_t(2)
        call("generator_stream", generator, *prompt, *texts(*settings), None, None, c_size_t(0), byref(stream))
    finally:
        call("generator_release", generator)
    while call("token_stream_next", stream, None, byref(token)) or token:
        made = token.contents
        tokens.append((made.id, made.logprob, [(made.top_ids[i], made.top_logprobs[i]) for i in range(made.top_count)]))
    call("token_stream_release", stream)
    return tokens


def test_the_tokens_are_those_of_python(call, tmp_path):
    save_decoder(tmp_path / "model.onnx")
    generator = ferrule.Generator(tmp_path, max_length=20, kv_cache_type="float16")
    options = {"temperature": 1.5, "seed": 3, "logprobs": 2, "suppress_tokens": [4, 5], "logit_bias": {9: 2.5}}
    (expected,) = generator.complete([[1, 2]], **options)
    settings = "temperature=1.5", "seed=3", "logprobs=2", "suppress_tokens=4,5", "logit_bias=9=2.5", "stop_tokens="
    assert generate(call, tmp_path, *settings) == [(t.id, t.logprob, t.top_logprobs) for t in expected.tokens]


@pytest.mark.parametrize(
    ("setting", "message"),
    [("heat=1", "no option 'heat'"), ("top_p", "expected a key"), ("top_p=most", "'top_p'.*expected a number")],
)
def test_wrong_settings(call, tmp_path, setting, message):
    save_decoder(tmp_path / "model.onnx")
    with pytest.raises(RuntimeError, match=message):
        generate(call, tmp_path, setting)
