"""A tiny decoder with random weights, laid out as Optimum exports one, and greedy generation without our code."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.running import session

VOCABULARY, POSITIONS = 96, 256
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
KINDS = ("key", "value")


@dataclass(frozen=True)
class Config:
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 16
    rotary: bool = True  # otherwise positions are a learned table
    window: int | None = None  # a query sees this many keys, its own included
    merged: bool = False  # cross-attention too, and an If on `use_cache_branch` between the first step and the rest
    zero_rows: bool = False  # the mask is minus infinity, and a padded token's weights are set to 0, as by PyTorch
    opset: int = 18

    @property
    def width(self):
        return self.heads * self.head_size

    def cache_names(self, prefix, part="decoder"):
        middle = f"{part}." if self.merged else ""
        return [f"{prefix}.{layer}.{middle}{kind}" for layer in range(self.layers) for kind in KINDS]


class Writer:
    """`w.Add(a, b)` appends a node and returns its output's name. Numbers and lists become Constant nodes."""

    def __init__(self, prefix, weights):
        self.prefix, self.weights, self.nodes = prefix, weights, []

    def __getattr__(self, op):
        def add(*inputs, name=None, **attributes):
            inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            node = f"{self.prefix}/{op}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, inputs, [name or f"{node}_output"], node, **attributes))
            return self.nodes[-1].output[0]

        return add

    def constant(self, value):
        array = np.asarray(value)
        return self.Constant(value=numpy_helper.from_array(array.astype("f") if array.dtype == float else array))

    def weight(self, name, *shape, mean=0.0, std=None):
        if name not in self.weights:
            rng = np.random.default_rng(len(self.weights))
            self.weights[name] = rng.normal(mean, std or shape[0] ** -0.5, shape).astype("f")
        return name

    def size(self, x, axis):
        return self.Gather(self.Shape(x), axis)

    def vector(self, *sizes):
        return self.Concat(*(self.Unsqueeze(s, [0]) if isinstance(s, str) else [s] for s in sizes), axis=0)


def decoder(**options):
    """A Llama-like decoder with a cache and a tied embedding, which is stored twice. See `Config` for the options."""
    config, weights = Config(**options), {}
    info = helper.make_tensor_value_info

    def caches(prefix, part, length):
        shape = ["batch_size", config.kv_heads, length, config.head_size]
        return [info(name, FLOAT, shape) for name in config.cache_names(prefix, part)]

    total = "past_sequence_length + sequence_length"
    inputs = [
        info("input_ids", INT64, ["batch_size", "sequence_length"]),
        info("attention_mask", INT64, ["batch_size", total]),
        info("position_ids", INT64, ["batch_size", "sequence_length"]),
        *caches("past_key_values", "decoder", "past_sequence_length"),
    ]
    outputs = [
        info("logits", FLOAT, ["batch_size", "sequence_length", VOCABULARY]),
        *caches("present", "decoder", total),
    ]
    w = Writer("", weights)
    if config.merged:
        inputs += caches("past_key_values", "encoder", "encoder_sequence_length_out")
        inputs.append(info("encoder_hidden_states", FLOAT, ["batch_size", "encoder_sequence_length", config.width]))
        inputs.append(info("use_cache_branch", BOOL, [1]))
        outputs += caches("present", "encoder", "encoder_sequence_length_out")
        branches = {}
        for branch, has_past in (("then_branch", True), ("else_branch", False)):
            inner = Writer(f"/{branch}", weights)
            results = [info(name, FLOAT, None) for name in _network(inner, config, has_past)]
            branches[branch] = helper.make_graph(inner.nodes, branch, [], results)
        w.nodes.append(helper.make_node("If", ["use_cache_branch"], [o.name for o in outputs], "if", **branches))
    else:
        names = dict(zip(_network(w, config, has_past=True), (output.name for output in outputs), strict=True))
        for ports in (each for node in w.nodes for each in (node.input, node.output)):
            ports[:] = [names.get(name, name) for name in ports]
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(w.nodes, "decoder", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", config.opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=max(8, helper.find_min_ir_version_for(opsets)))


def _network(w, config, has_past):
    """Write the layers, and return the names of the logits and the caches."""
    width, pasts = config.width, config.cache_names("past_key_values")
    x = w.Gather(w.weight("embed_tokens", VOCABULARY, width, std=0.1), "input_ids")
    w.weights.setdefault("lm_head", w.weights["embed_tokens"].T.copy())
    tables = _rotary_tables(w, config) if config.rotary else None
    if not config.rotary:
        x = w.Add(x, w.Gather(w.weight("embed_positions", POSITIONS, width, std=0.1), "position_ids"))
    mask = _mask(w, config, w.size(pasts[0], 2) if has_past else w.constant(0))
    presents, crossed = [], []
    for layer in range(config.layers):
        at = f"layers.{layer}"
        h = _norm(w, config, x, f"{at}.input_norm")
        q = _heads(w, config, h, f"{at}.q", config.heads)
        k, v = (_heads(w, config, h, f"{at}.{kind}", config.kv_heads) for kind in KINDS)
        if tables:
            q, k = (_rotated(w, config, each, *tables) for each in (q, k))
        if has_past:
            k, v = (w.Concat(past, new, axis=-2) for past, new in zip(pasts[2 * layer :], (k, v), strict=False))
        presents += [k, v]
        x = w.Add(x, _attend(w, config, q, k, v, w.Slice(mask, [0], w.vector(w.size(k, 2)), [3]), f"{at}.o"))
        if config.merged:
            q = _heads(w, config, _norm(w, config, x, f"{at}.cross_norm"), f"{at}.cross_q", config.heads)
            if has_past:  # as in Optimum's files, later steps return an empty cross-attention cache
                k, v = (f"past_key_values.{layer}.encoder.{kind}" for kind in KINDS)
                crossed += [w.constant(np.zeros((0, config.kv_heads, 1, config.head_size))) for _ in KINDS]
            else:
                k, v = (_heads(w, config, "encoder_hidden_states", f"{at}.cross_{n}", config.kv_heads) for n in KINDS)
                crossed += [k, v]
            x = w.Add(x, _attend(w, config, q, k, v, None, f"{at}.cross_o"))
        h = _norm(w, config, x, f"{at}.post_norm")
        gate, up = (w.MatMul(h, w.weight(f"{at}.{name}", width, 2 * width)) for name in ("gate", "up"))
        x = w.Add(x, w.MatMul(w.Mul(w.Mul(gate, w.Sigmoid(gate)), up), w.weight(f"{at}.down", 2 * width, width)))
    return [w.MatMul(_norm(w, config, x, "norm"), "lm_head"), *presents, *crossed]


def _norm(w, config, x, name):
    squares = w.Pow(x, 2.0)
    mean = w.ReduceMean(squares, [-1]) if config.opset >= 18 else w.ReduceMean(squares, axes=[-1])
    return w.Mul(w.weight(name, config.width, mean=1, std=0.2), w.Mul(x, w.Div(1.0, w.Sqrt(w.Add(mean, 1e-5)))))


def _heads(w, config, x, name, count):
    y = w.MatMul(x, w.weight(name, config.width, count * config.head_size))
    return w.Transpose(w.Reshape(y, w.vector(w.size(x, 0), w.size(x, 1), -1, config.head_size)), perm=[0, 2, 1, 3])


def _rotary_tables(w, config):
    frequencies = 100.0 ** -np.linspace(0, 1, config.head_size // 2, endpoint=False)
    columns = w.Expand(frequencies[None, :, None], w.vector(w.size("position_ids", 0), 1, 1))
    angles = w.Transpose(w.MatMul(columns, w.Cast(w.Unsqueeze("position_ids", [1]), to=FLOAT)), perm=[0, 2, 1])
    angles = w.Concat(angles, angles, axis=-1)
    return w.Unsqueeze(w.Cos(angles), [1]), w.Unsqueeze(w.Sin(angles), [1])


def _rotated(w, config, x, cos, sin):
    half = config.head_size // 2
    turned = w.Concat(w.Neg(w.Slice(x, [half], [2**63 - 1], [3])), w.Slice(x, [0], [half], [3]), axis=-1)
    return w.Add(w.Mul(x, cos), w.Mul(turned, sin))


def _mask(w, config, past):
    """[batch, 1, queries, keys]: 0 where a query sees a key, and the lowest float elsewhere."""
    total = w.Add(past, w.size("input_ids", 1))
    queries, keys = w.Unsqueeze(w.Range(past, total, 1), [1]), w.Range(0, total, 1)
    seen = w.LessOrEqual(keys, queries)
    if config.window:
        seen = w.And(seen, w.Greater(keys, w.Sub(queries, config.window)))
    real = w.Cast("attention_mask", to=BOOL)
    if not config.zero_rows:
        return w.Where(w.And(seen, w.Unsqueeze(real, [1, 2])), 0.0, float(np.finfo("f").min))
    rows = w.Unsqueeze(w.Range(0, w.size("input_ids", 0), 1), [1, 2, 3])
    places = w.Add(keys, w.Mul(rows, w.size(real, 1)))
    return w.Where(w.And(seen, w.Squeeze(w.Gather(w.Flatten(real, axis=2), places), [4])), 0.0, -np.inf)


def _attend(w, config, q, k, v, mask, name):
    def repeated(x):
        if config.kv_heads == config.heads:
            return x
        batch, length, size = w.size(x, 0), w.size(x, 2), config.head_size
        copies = w.Expand(
            w.Unsqueeze(x, [2]), w.vector(batch, config.kv_heads, config.heads // config.kv_heads, length, size)
        )
        return w.Reshape(copies, w.vector(batch, config.heads, length, size))

    scores = w.Mul(w.MatMul(q, w.Transpose(repeated(k), perm=[0, 1, 3, 2])), config.head_size**-0.5)
    weights = w.Softmax(w.Add(scores, mask) if mask else scores, axis=-1)
    y = w.MatMul(w.Where(w.IsNaN(weights), 0.0, weights) if config.zero_rows else weights, repeated(v))
    y = w.Reshape(w.Transpose(y, perm=[0, 2, 1, 3]), w.vector(w.size(q, 0), w.size(q, 2), -1))
    return w.MatMul(y, w.weight(name, config.width, config.width))


def exported(folder):
    """Write a one-layer decoder and a tokenizer of single characters, as Optimum would, and return the folder."""
    from tokenizers import Tokenizer, decoders, models

    tokenizer = Tokenizer(models.BPE({chr(32 + index): index for index in range(VOCABULARY)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    onnx.save(decoder(layers=1, zero_rows=True), folder / "model.onnx")
    return folder


def prompt(*lengths):
    """Token ids and their mask for prompts of these lengths, padded on the left."""
    mask = (np.arange(max(lengths), 0, -1) <= np.array(lengths)[:, None]).astype(np.int64)
    return np.random.default_rng(0).integers(1, VOCABULARY, mask.shape) * mask, mask


def generate(model, ids, mask, steps=4):
    """Decode greedily from an empty cache, with a ModelProto or an Editor. Returns each step's outputs by name."""
    runner = session(model if isinstance(model, onnx.ModelProto) else model.to_proto())
    shapes, batch = {port.name: port.shape for port in runner.get_inputs()}, len(ids)
    feed = {n: np.zeros((batch, s[1], 0, s[3]), "f") for n, s in shapes.items() if n.startswith("past_key_values")}
    if "encoder_hidden_states" in shapes:
        encoded = np.random.default_rng(1).standard_normal((batch, 7, shapes["encoder_hidden_states"][2]), "f")
        feed["encoder_hidden_states"] = encoded
    history = []
    for step in range(steps):
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        feed |= {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        feed["use_cache_branch"] = np.array([step > 0])
        results = runner.run(None, {name: feed[name] for name in shapes})
        history.append(outputs := {port.name: y for port, y in zip(runner.get_outputs(), results, strict=True)})
        kept = {name: y for name, y in outputs.items() if step == 0 or ".encoder." not in name}
        feed |= {name.replace("present", "past_key_values"): y for name, y in kept.items()}
        ids, mask = outputs["logits"][:, -1:].argmax(-1), np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
    return history


def tokens(history):
    """The tokens that `generate` chose, as [batch, steps]."""
    return np.stack([outputs["logits"][:, -1].argmax(-1) for outputs in history], 1)
