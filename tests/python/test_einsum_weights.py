"""An Einsum with a constant operand, which runs as a MatMul where it is one."""

import numpy as np
import pytest
from onnx import numpy_helper

import ferrule
from small_models import parse


def run_with_constant(equation, operands, constant):
    """The result, and the kernels that ran."""
    names = ["x", "x"]
    names[constant] = "w"
    x = operands[1 - constant]
    sizes = ", ".join("?" * x.ndim)
    model = parse(f'g (float[{sizes}] x) => (y) {{ y = Einsum <equation = "{equation}"> ({", ".join(names)}) }}')
    model.graph.initializer.append(numpy_helper.from_array(operands[constant], "w"))
    session = ferrule.InferenceSession(model.SerializeToString(), ferrule.SessionOptions(enable_profiling=True))
    (y,) = session.run(None, {"x": x})
    return y, {event.kernel for event in session.engine.take_profile().events}


@pytest.mark.parametrize("seed", range(200))
def test_any_equation_gives_what_numpy_gives(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip("abcde", random.integers(1, 6, 5), strict=True))
    # Now and then a label repeats, which takes a diagonal.
    terms = ["".join(random.choice(list(sizes), random.integers(1, 5), replace=seed % 5 == 0)) for _ in range(2)]
    labels = sorted(set("".join(terms)))
    kept = [label for label in labels if (label in terms[0] and label in terms[1]) == (random.random() < 0.15)]
    equation = f"{terms[0]},{terms[1]}->{''.join(random.permutation(kept))}"
    operands = [random.standard_normal([sizes[label] for label in term], np.float32) for term in terms]
    y, _ = run_with_constant(equation, operands, seed % 2)
    np.testing.assert_allclose(y, np.einsum(equation, *operands), rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("equation", "x", "w", "packs_each_run"),
    [
        ("abc,cde->abde", [2, 3, 4], [4, 5, 6], False),
        ("abcd,cde->abe", [2, 3, 4, 5], [4, 5, 6], False),
        ("...d,ndh->...nh", [2, 3, 4], [5, 4, 6], False),
        ("ab,bc", [0, 3], [3, 4], False),
        ("ab,bc", [2, 1], [3, 4], False),
        ("ab,bc", [2, 3], [1, 4], True),
    ],
)
def test_the_weights_of_a_projection_are_packed_in_advance(equation, x, w, packs_each_run):
    operands = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (x, w)]
    y, kernels = run_with_constant(equation, operands, 1)
    np.testing.assert_allclose(y, np.einsum(equation, *operands), rtol=1e-5, atol=1e-5, strict=True)
    assert ("pack" in kernels) == packs_each_run
