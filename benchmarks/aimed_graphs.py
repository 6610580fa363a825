"""Small detector, tabular and decoder graphs with random weights, and feeds that reach their far corners."""

from collections.abc import Callable

import numpy as np
import onnx

Feed = dict[str, np.ndarray]
f4 = np.float32


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def _model(text: str, opset: int, **weights: object) -> onnx.ModelProto:
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def _normal(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> np.ndarray:
    return f4(scale * rng.standard_normal(shape))


def detector() -> onnx.ModelProto:
    """One anchor a cell, with a top-k, NMS and a class map after it."""
    rng = np.random.default_rng(0)
    edges = _normal(rng, 8, 3, 3, 3, scale=0.4)
    edges -= edges.mean((1, 2, 3), keepdims=True)  # or brightness alone would choose the class
    middle = _normal(rng, 16, 8, 3, 3, scale=0.1)
    text = """
    detector (float[1,3,H,W] image, float gain) => (float[?,4] boxes, float[?] scores, int64[?] labels) {
        clipped = Clip(image, zero, white)
        x = Div(clipped, gain)
        c1 = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w1)
        a1 = local.Relu6(c1)
        p1 = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(a1)
        c2 = Conv<pads=[1,1,1,1], strides=[2,2]>(p1, w2)
        a2 = LeakyRelu<alpha=0.1>(c2)
        p2 = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a2)
        skip = Shape(a2)
        up = Resize<mode="nearest">(p2, , , skip)
        merged = Add(up, a2)
        head = Conv(merged, w3)
        flat = Reshape(head, rows)
        cells = Transpose<perm=[1,0]>(flat)
        corner, extent, logits = Split<axis=1>(cells, parts)
        start = Mul(corner, spread)
        grown = Softplus(extent)
        size = Mul(grown, spread)
        end = Add(start, size)
        raw = Concat<axis=1>(start, end)
        bounded = Clip(raw, lowest, highest)
        chances = Sigmoid(logits)
        best = ReduceMax<axes=[1], keepdims=0>(chances)
        classes = ArgMax<axis=1, keepdims=0>(chances)
        count = Shape(best)
        k = Min(count, most_candidates)
        top, picked = TopK(best, k)
        top_boxes = Gather(bounded, picked)
        top_classes = Gather(classes, picked)
        batched_boxes = Unsqueeze(top_boxes, first)
        batched_scores = Unsqueeze(top, first_two)
        selected = NonMaxSuppression(batched_boxes, batched_scores, most_boxes, overlap, least_score)
        kept = Gather<axis=1>(selected, two)
        boxes = Gather(top_boxes, kept)
        scores = Gather(top, kept)
        kept_classes = Gather(top_classes, kept)
        labels = Gather(class_map, kept_classes)
    }
    <domain: "local", opset_import: ["": 17]>
    Relu6 (x) => (y) { low = Constant<value=float {0}>() high = Constant<value=float {6}>() y = Clip(x, low, high) }
    """
    return _model(
        text,
        17,
        gain=f4(32),
        zero=f4(0),
        white=f4(255),
        w1=edges,
        w2=middle - middle.mean((1, 2, 3), keepdims=True),
        w3=_normal(rng, 84, 16, 1, 1, scale=0.1),
        rows=ints(84, -1),
        parts=ints(2, 2, 80),
        spread=f4(300),
        lowest=f4(-2000),
        highest=f4(2000),
        most_candidates=ints(1000),
        first=ints(0),
        first_two=ints(0, 1),
        most_boxes=ints(300),
        overlap=f4([0.7]),
        least_score=f4([0.25]),
        two=np.int64(2),
        class_map=ints(*range(1, 81)),
    )


def tabular() -> onnx.ModelProto:
    """Income, age and balance with a country code, through encoders, trees and a small linear part."""
    rng = np.random.default_rng(0)
    text = """
    tabular (float[N,3] numbers, int64[N] country, float cutoff) => (float[N,1] risk, int64[N,1] decision) {
        filled = ai.onnx.ml.Imputer<imputed_value_floats=[0.0], replaced_value_float=-999.0>(numbers)
        region = ai.onnx.ml.LabelEncoder<keys_int64s=[1, 44, 49, 81, 972], values_int64s=[1, 2, 3, 4, 5],
            default_int64=0>(country)
        prior = Gather(priors, region)
        trees = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
            nodes_treeids=[0,0,0,0,0,0,0,1,1,1,1,1], nodes_nodeids=[0,1,2,3,4,5,6,0,1,2,3,4],
            nodes_featureids=[0,1,2,0,0,0,0,1,0,0,0,0],
            nodes_modes=["BRANCH_LEQ","BRANCH_LEQ","BRANCH_LEQ","LEAF","LEAF","LEAF","LEAF",
                "BRANCH_LEQ","LEAF","BRANCH_LEQ","LEAF","LEAF"],
            nodes_values=[50000.0,25.0,12000.0,0.0,0.0,0.0,0.0,65.0,0.0,90000.0,0.0,0.0],
            nodes_truenodeids=[1,3,5,0,0,0,0,1,0,3,0,0], nodes_falsenodeids=[2,4,6,0,0,0,0,2,0,4,0,0],
            target_treeids=[0,0,0,0,1,1,1], target_nodeids=[3,4,5,6,1,3,4], target_ids=[0,0,0,0,0,0,0],
            target_weights=[0.4,0.2,0.1,-0.3,0.05,0.3,-0.2]>(filled)
        scaled = ai.onnx.ml.Scaler<offset=[40000.0, 40.0, 5000.0], scale=[0.00005, 0.05, 0.0002]>(filled)
        capped = Clip(scaled, least, most)
        linear = MatMul(capped, w)
        rich = ai.onnx.ml.Binarizer<threshold=100000.0>(filled)
        bonus = MatMul(rich, v)
        adult = GreaterOrEqual(filled, limits)
        adult_flags = Cast<to=1>(adult)
        allowed = MatMul(adult_flags, u)
        total = Sum(trees, linear, bonus, allowed, prior)
        risk = Sigmoid(total)
        over = Greater(risk, cutoff)
        decision = Cast<to=7>(over)
    }"""
    small = {name: _normal(rng, 3, 1, scale=0.2) for name in "wvu"}
    priors, limits = _normal(rng, 6, 1, scale=0.5), f4([10000, 18, 0])
    return _model(text, 17, cutoff=f4(0.5), least=f4(-6), most=f4(6), priors=priors, limits=limits, **small)


def decoder() -> onnx.ModelProto:
    """One layer with a cache, a sliding window, capped scores, and a branch for long prompts."""
    rng = np.random.default_rng(0)
    text = """
    decoder (int64[B,S] input_ids, float[B,P,16] past_key, float temperature)
            => (float[B,S,4000] logits, float[B,?,16] present_key, int64[B,S] tokens) {
        embedded = Gather(words, input_ids)
        padding = Equal(input_ids, pad_id)
        padding_column = Unsqueeze(padding, last)
        words_only = Where(padding_column, zero, embedded)
        new_size = Shape<start=1, end=2>(input_ids)
        past_size = Shape<start=1, end=2>(past_key)
        total_size = Add(past_size, new_size)
        placed = Slice(places, past_size, total_size, first)
        x = Add(words_only, placed)
        query = MatMul(x, wq)
        key = MatMul(x, wk)
        joined = Concat<axis=1>(past_key, key)
        present_key = Slice(joined, oldest, far, second)
        keys = Transpose<perm=[0,2,1]>(joined)
        raw_scores = MatMul(query, keys)
        scores = Clip(raw_scores, low_cap, high_cap)
        past_count = Squeeze(past_size, first)
        total_count = Squeeze(total_size, first)
        query_places = Range(past_count, total_count, step)
        key_places = Range(origin, total_count, step)
        query_column = Unsqueeze(query_places, last)
        distance = Sub(query_column, key_places)
        causal = GreaterOrEqual(distance, origin)
        near = Less(distance, window)
        visible = And(causal, near)
        masked = Where(visible, scores, hidden)
        weights = Softmax<axis=-1>(masked)
        mixed = MatMul(weights, joined)
        long = Greater(total_count, trained_length)
        stretched = If(long) <
            then_branch = stretch () => (float[B,S,16] damped) { damped = Mul(mixed, damping) },
            else_branch = keep () => (float[B,S,16] same) { same = Identity(mixed) }>
        y = Add(x, stretched)
        raw_logits = MatMul(y, head)
        logits = Div(raw_logits, temperature)
        allowed = Min(logits, logit_cap)
        tokens = ArgMax<axis=2, keepdims=0>(allowed)
    }"""
    return _model(
        text,
        17,
        temperature=f4(1),
        words=_normal(rng, 4000, 16),
        places=_normal(rng, 1024, 16),
        head=_normal(rng, 16, 4000, scale=0.2),
        wq=_normal(rng, 16, 16, scale=0.1),
        wk=_normal(rng, 16, 16, scale=0.1),
        pad_id=np.int64(3),
        last=ints(-1),
        zero=f4(0),
        first=ints(0),
        second=ints(1),
        oldest=ints(-512),
        far=ints(2**62),
        low_cap=f4(-50),
        high_cap=f4(50),
        step=np.int64(1),
        origin=np.int64(0),
        window=np.int64(128),
        hidden=f4(-1e30),
        trained_length=np.int64(256),
        damping=f4(0.8),
        logit_cap=f4(30),
    )


def _pictures(rng: np.random.Generator) -> list[Feed]:
    def picture(height: int, width: int, brightest: float) -> Feed:
        coarse = rng.uniform(-0.2, 1, (1, 3, height // 9 + 1, width // 9 + 1)) ** 3 * brightest
        return {"image": f4(coarse.repeat(9, 2).repeat(9, 3)[:, :, :height, :width])}

    return [picture(75, 101, 255), picture(480, 640, 255), picture(333, 500, 600), picture(90, 90, 20)]


def _rows(rng: np.random.Generator) -> list[Feed]:
    numbers = f4(rng.uniform([0, 10, -5000], [250000, 95, 60000], (600, 3)))
    numbers[:40, 1], numbers[40:60, 0], numbers[60:80, 0], numbers[80:100, 2] = 18, -999, 50000, -1
    return [{"numbers": numbers, "country": rng.choice([1, 44, 49, 81, 972, 33, 300], 600)}]


def _prompts(rng: np.random.Generator) -> list[Feed]:
    def prompt(batch: int, length: int, past: int, loudness: float = 1) -> Feed:
        ids = rng.integers(0, 4000, (batch, length))
        ids[0, : min(5, length - 1)] = np.arange(min(5, length - 1))
        return {"input_ids": ids, "past_key": _normal(rng, batch, past, 16, scale=loudness)}

    return [prompt(1, 300, 0), prompt(1, 1, 700), prompt(20, 9, 30, 200), prompt(2, 200, 20)]


GRAPHS: dict[str, tuple[Callable[[], onnx.ModelProto], Callable[[np.random.Generator], list[Feed]]]] = {
    "detector": (detector, _pictures),
    "tabular": (tabular, _rows),
    "decoder": (decoder, _prompts),
}
