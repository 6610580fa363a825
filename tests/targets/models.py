"""Small models for the targets' tests."""

from tests.text_models import model

NORM = """
    mean{n} = ReduceMean <axes = [-1]> ({x})
    centred{n} = Sub ({x}, mean{n})
    square{n} = Mul (centred{n}, centred{n})
    variance{n} = ReduceMean <axes = [-1]> (square{n})
    padded{n} = Add (variance{n}, epsilon)
    spread{n} = Sqrt (padded{n})
    unit{n} = Div (centred{n}, spread{n})
    scaled{n} = Mul (unit{n}, gamma)
    {y} = Add (scaled{n}, beta)
"""
CONSTANTS = """<float epsilon = {0.01}, float one = {1}, float half = {0.5}, float root = {1.4142135},
    float lowest = {-3.4028234663852886e38}, float small = {-10000}, int64[4] split = {0, 0, 2, 4},
    int64[3] merge = {0, 0, 8}, int64[2] axes = {1, 2}, int64 first = {0}, int64 last = {-1}, int64 step = {1}>"""
WEIGHTS = "wq wk wv wo bq bk bv bo up up_bias down gamma beta"
_DECLARED = """float[8,8] wq, float[8,8] wk, float[8,8] wv, float[8,8] wo, float[8] bq, float[8] bk, float[8] bv,
    float[8] bo, float[8,16] up, float[16] up_bias, float[16,8] down, float[8] gamma, float[8] beta"""
_PROJECT = "{0}0 = MatMul (x, w{0})  {0}1 = Add ({0}0, b{0})  {0}2 = Reshape ({0}1, split)"


def encoder(*, inputs="float[B,S,8] x", before="", masked=False, end="y = Identity (out)", output="float[B,S,8] y"):
    """One transformer layer with its norms after the residual sums. With `masked`, `before` makes `bias`."""
    extra = " ".join(name for name in ("words", "places", "segments") if name in inputs)
    return model(
        f"""g ({inputs}, {_DECLARED}) => ({output}) {CONSTANTS} {{
            {before}
            {" ".join(map(_PROJECT.format, "qkv"))}
            q = Transpose <perm = [0, 2, 1, 3]> (q2)
            k = Transpose <perm = [0, 2, 3, 1]> (k2)
            v = Transpose <perm = [0, 2, 1, 3]> (v2)
            product = MatMul (q, k)
            scores = Mul (product, half)
            {"hidden = Add (scores, bias)" * masked}
            weights = Softmax <axis = -1> ({"hidden" if masked else "scores"})
            context = MatMul (weights, v)
            turned = Transpose <perm = [0, 2, 1, 3]> (context)
            merged = Reshape (turned, merge)
            o0 = MatMul (merged, wo)  o = Add (o0, bo)
            sum = Add (o, x)
            {NORM.format(n=1, x="sum", y="h")}
            u0 = MatMul (h, up)  u = Add (u0, up_bias)
            e0 = Div (u, root)  e1 = Erf (e0)  e2 = Add (e1, one)  e3 = Mul (u, e2)  gelu = Mul (e3, half)
            d = MatMul (gelu, down)
            total = Add (d, h)
            {NORM.format(n=2, x="total", y="out")}
            {end}
        }}""",
        opset=13,
        weights=f"{WEIGHTS} {extra}",
    )


def classifier(batch="B", length="S"):
    end = "y = Gather <axis = 1> (out, first)"
    return encoder(inputs=f"float[{batch},{length},8] x", end=end, output=f"float[{batch},8] y")


def detector(opset=12):
    """A convolution, a hard-swish, and a Resize with the kind of `roi` that Paddle writes."""
    return model(
        """g (float[N,3,H,W] x, float[8,3,3,3] w, float[8] b) => (float[N,8,?,?] y)
        <float three = {3}, float six = {6}, float zero = {0}, float[8] roi = {1, 1, 1, 1, 1, 1, 1, 1},
         float[4] scales = {1, 1, 2, 2}> {
            c = Conv <pads = [1, 1, 1, 1], strides = [2, 2], kernel_shape = [3, 3]> (x, w, b)
            shifted = Add (c, three)  gate = Clip (shifted, zero, six)  gated = Mul (c, gate)  h = Div (gated, six)
            big = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
                (h, roi, scales)
            y = Add (big, big)
        }""",
        opset=opset,
        weights="w b",
    )


def section(report, title):
    (found,) = [each for each in report.sections if each.title.startswith(title)]
    return found
