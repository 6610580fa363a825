"""The installed ONNX Runtime's own errors are classified, so a release that rewords one is noticed here."""

import numpy as np
import pytest

from surgery.graph.runtime import session
from surgery.run.failure import Cause, classify, refusal_reason
from tests.text_models import model


def error_of(text, **feed):
    with pytest.raises(Exception) as caught:
        session(model(text).SerializeToString()).run(None, feed)
    return caught.value


def test_a_missing_kernel():
    error = error_of("g (bfloat16[2] x) => (bfloat16[2] y) { [wave] y = Erf(x) }")
    assert (classify(error).cause, classify(error).node) == (Cause.NO_KERNEL, "wave")
    assert refusal_reason(error) is None


def test_a_kernel_that_refuses_its_attributes():
    error = error_of('g (float[1,4,2,2] x) => (float[1,1,4,4] y) { y = DepthToSpace<blocksize=2, mode="no">(x) }')
    assert classify(error).cause is Cause.KERNEL_REFUSED
    assert refusal_reason(error).partition(" op: ")[2] == "only 'DCR' and 'CRD' modes are supported"


def test_an_output_that_numpy_has_no_type_for():
    error = error_of("g (float[2] x) => (bfloat16[2] y) { y = Cast<to=16>(x) }", x=np.ones(2, np.float32))
    assert classify(error).cause is Cause.NO_NUMPY_TYPE


def test_a_node_that_fails_is_named_without_the_runtimes_source_lines():
    text = "g (float[N] x) => (float[5] y) <int64[1] to = {5}> { [fold] y = Reshape(x, to) }"
    failure = classify(error_of(text, x=np.ones(2, np.float32)))
    assert (failure.cause, failure.node, failure.lost) == (Cause.OTHER, "fold", False)
    assert failure.message.startswith("Reshape 'fold': ")
    assert ".h:" not in failure.message


@pytest.mark.parametrize("text", ["std::bad_alloc", "Failed to allocate memory for requested buffer", "MemoryError"])
def test_a_lack_of_memory_says_nothing_about_the_model(text):
    assert (classify(text).cause, classify(text).lost) == (Cause.NO_MEMORY, True)
