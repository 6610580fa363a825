"""A region that is empty on every feed passes if its edit is right, and never if it is wrong."""

import pytest

import surgery
from tests.parity.regions.test_size_aims import pair


def picked(edit):
    """Two models that work on the elements `g` at the places `at`, which are so rare that no feed has any."""
    return pair(
        f"""g (float[N] x) => (float[K] y) {{
        s = Sin(x) c = Cos(x) wave = Add(s, c) peak = Greater(wave, #1.414213)
        found = NonZero(peak) at = Transpose(found) g = GatherND(x, at) {edit} }}"""
    )


RIGHT = {
    "a reshape to the same shape": "r = «Reshape(g, #[-1])|Identity(g)» y = Neg(r)",
    "a slice to the count": "«n = Shape<end=1>(at) r = Slice(g, #[0], n)|r = Identity(g)» y = Neg(r)",
    "a product for a sum": "y = «Add(g, g)|Mul(g, #2.0)»",
    "two bounds for a Clip": "«y = Clip(g, #60.0, #70.0)|m = Max(g, #60.0) y = Min(m, #70.0)»",
}
WRONG = {
    "a slice to 100": "r = «Reshape(g, #[-1])|Slice(g, #[0], #[100])» y = Neg(r)",
    "another order": "r = «Reshape(g, #[-1])|Slice(g, #[-1], #[-9999999999], #[0], #[-1])» y = Neg(r)",
    "another factor": "y = «Add(g, g)|Mul(g, #3.0)»",
    "another bound": "«y = Clip(g, #60.0, #700.0)|m = Max(g, #60.0) y = Min(m, #701.0)»",
    "other indices": "«i = Identity(at)|i = Mul(at, at)» y = GatherND(x, i)",
    "another count": """low = Less(wave, #-1.414213) other = NonZero(low)
        n = Shape<start=1>(«found|other») y = Slice(g, #[0], n)""",
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_edit_passes(name):
    report = surgery.compare(*picked(RIGHT[name]))
    assert report.verdict == "pass", report.reason


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_edit_does_not_pass(name):
    report = surgery.compare(*picked(WRONG[name]))
    assert report.verdict in ("fail", "inconclusive"), report.reason


@pytest.mark.parametrize(("start", "verdict"), [(2, "pass"), (3, "fail")])
def test_a_window_that_the_fed_batches_are_too_short_for(start, verdict):
    text = f"""g (float[N,9] x) => (float[K,9] y) {{
        «b = Slice(x, #[1], #[9999999999]) y = Slice(b, #[1], #[-1])|y = Slice(x, #[{start}], #[-1])» }}"""
    report = surgery.compare(*pair(text))
    assert report.verdict == verdict, report.reason


def test_a_mask_that_is_true_on_every_feed_is_also_tried_false():
    model, _ = pair(
        """g (float[N] x) => (float[N] y) {
        above = Greater(x, #-50.0) below = Less(x, #50.0) inside = And(above, below)
        shape = Shape(x) mask = Expand(inside, shape) y = Where(mask, x, #0.0) }"""
    )
    editor = surgery.Editor(model)
    editor.approve_all()
    report = editor.parity()
    assert report.steps
    assert report.verdict == "pass", report.reason
