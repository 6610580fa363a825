import math

import numpy as np
import pytest

from surgery import SurgeryError
from surgery.run.metrics import Loss, loss_of, metric_of, noise


def loss(name, want, got):
    return loss_of(metric_of(name), {"y": np.float32(want)}, {"y": np.float32(got)})


def test_named_metrics_have_their_textbook_values():
    assert loss(None, [[1, 4]], [[2, 4]]) == 0.25
    assert loss("top1", [[1, 0], [0, 1]], [[1, 0], [1, 0]]) == 0.5
    assert loss("cosine", [[1, 0]], [[1, 1]]) == pytest.approx(1 - 0.5**0.5)
    divergence = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert loss("kl", [[0.5, 0.5]], [[0.9, 0.1]]) == pytest.approx(divergence, rel=1e-5)
    assert loss("kl", [[3, 3]], np.log([[9, 1]])) == pytest.approx(divergence, rel=1e-5)
    assert noise({"y": np.float32([3, 4])}, {"y": np.float32([3, 5])}) == pytest.approx(1 / 25)


@pytest.mark.parametrize("name", ["error", "top1", "cosine", "kl"])
def test_nan_is_never_a_small_loss(name):
    assert loss(name, [[2, 1]], [[np.nan, 1]]) >= 1


def test_one_score_has_no_classes_to_agree_on():
    with pytest.raises(SurgeryError, match="two classes"):
        loss("top1", [[0.2]], [[0.9]])


def test_a_faulty_function_is_named():
    with pytest.raises(SurgeryError, match=r"KeyError.*'y'"):
        loss(lambda want, got: want[0], [1], [1])
    with pytest.raises(SurgeryError, match="one number"):
        loss(lambda want, got: want["y"], [1, 2], [1, 2])


def test_no_miss_in_a_few_feeds_leaves_a_wide_interval():
    assert Loss.of([0.0] * 10).high == pytest.approx(0.278, abs=1e-3)
    assert Loss.of([1.5, 2.5, 3.5]).high == pytest.approx(2.5 + 4.30 / 3**0.5)
    assert Loss.of([0.1]).high == math.inf
