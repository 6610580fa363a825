"""A function or stored outputs as the reference."""

import numpy as np
import pytest

import surgery
from surgery import Report, SurgeryError
from tests.text_models import model

ROWS = np.random.default_rng(0).standard_normal((30, 8), np.float32)
FEEDS = [{"x": row[None]} for row in ROWS]
ONE = model("g (float[1,8] x) => (float[1,8] y) { y = Tanh(x) }")
TWO = model("g (float[1,8] x) => (float[1,8] y, float[1,8] z) { y = Tanh(x) z = Neg(x) }")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.tanh(x), None, [np.negative(x, out=x)]),
        lambda values: {"z": -values, "y": np.tanh(values.astype(float))},
        lambda feed: {"first": np.tanh(feed["x"]), "second": -feed["x"]},
        lambda **feed: [np.tanh(feed["x"]), -feed["x"]],
    ],
)
def test_a_function_takes_and_returns_what_it_likes(function):
    report = surgery.compare(function, TWO, inputs=iter(FEEDS))
    assert (report.verdict, list(report.basis)) == ("pass", ["outputs"])
    assert "agree with the reference lambda on 30 inputs" in report.reason


def test_a_small_fault_on_one_feed_fails(tmp_path):
    report = surgery.compare(lambda x: np.tanh(x) + 1e-3 * (x[0, 0] == ROWS[22, 0]), ONE, inputs=FEEDS)
    assert report.verdict == "fail"
    assert report.reason.endswith("on feed 23.")
    (path := tmp_path / "r.parity.json").write_text(report.to_json())
    assert "Before and after" not in Report.load(path).to_html()


def test_what_was_not_shown_is_no_pass():
    assert surgery.compare(np.tanh, ONE).verdict == "pass"
    assert surgery.compare(lambda x: np.tanh(x)[0], ONE).verdict == "fail"
    assert surgery.compare(lambda x: x * np.nan, ONE).verdict == "fail"
    partly = surgery.compare(lambda x: {"y": np.tanh(x)}, TWO)
    assert (partly.verdict, "output 'z';" in partly.reason) == ("inconclusive", True)
    assert surgery.compare(np.tanh, ONE, inputs=[{"x": np.zeros((1, 8), np.float32)}] * 2).verdict == "inconclusive"


def test_stored_outputs_go_with_their_feeds(tmp_path):
    np.savez(tmp_path / "out.npz", y=(wanted := np.tanh(ROWS)))
    np.save(tmp_path / "out.npy", wanted[:, None])
    for stored in (tmp_path / "out.npz", tmp_path / "out.npy", ({"y": row[None]} for row in wanted), list(wanted)):
        assert surgery.compare(stored, ONE, inputs=FEEDS).verdict == "pass"
    assert surgery.compare([wanted[:1], -ROWS[:1]], TWO, inputs=FEEDS[0]).verdict == "pass"
    assert surgery.compare(wanted[::-1], ONE, inputs=FEEDS).verdict == "fail"


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        (lambda x: {}[x.ndim], {"inputs": FEEDS}, "raised KeyError on feed 1"),
        (lambda x: (x, x), {}, "gives 2 arrays, and the model has 1 output"),
        (np.tanh, {"lossy": True}, "needs two models"),
        ({"y": ROWS}, {}, "Pass those as inputs="),
        ({"y": ROWS[:1]}, {"inputs": FEEDS}, "does not divide among 30 feeds"),
        (list(ROWS[:2]), {"inputs": FEEDS}, "2 sets of stored outputs for 30 feeds"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused(reference, options, message):
    with pytest.raises(SurgeryError, match=message):
        surgery.compare(reference, ONE, **options)
