"""How many aimed edits `compare` catches with no inputs given, beside the peers' own checks.

    python -m benchmarks.aimed [--scale 0.2] [--seed N] [--no-peers] [--json FILE] [MODEL ...]

An edit counts if plain ONNX Runtime shows, on feeds with rare values and sizes, that it moves an output by 0.1% or
stops the model. Inner names are scrambled. It is located as in `benchmarks.mutations`.
"""

import itertools
import random
from collections.abc import Iterator

import numpy as np
import onnx

import surgery
from benchmarks.aimed_edits import WRITTEN, AimedEdit, Seen, inserted, of_tables
from benchmarks.aimed_graphs import GRAPHS, Feed
from benchmarks.mutations import LARGEST_REGION, main, quietly, scramble, working_peers
from surgery.graph.runtime import session
from tests import corpus
from tests.corpus.feeds import FEEDS, printed

# Of inserted edits. The three graphs get their written ones too.
COUNTS = {
    "detector": 10,
    "tabular": 6,
    "decoder": 14,
    "ppocr_cls": 16,
    "ppocr_v3_det": 10,
    "ppocr_v3_rec": 8,
    "silero_vad": 6,
    "llama_small": 14,
    "minilm": 8,
    "minilm_int8": 6,
    "regnet_y": 3,
    "piper": 2,
    "vit_dynamo": 1,
    "vit_opset13": 1,
}
SAMPLED_TENSORS = 30


def far_feeds(name: str, rng: np.random.Generator) -> list[Feed]:
    """Feeds with large, odd and single sizes, and with loud and silent values."""
    first = FEEDS[name](rng)[-1]
    reals = [key for key, value in first.items() if value.dtype == np.float32 and value.ndim > 1]
    feeds = [first | {key: first[key] * gain for key in reals} for gain in (200, 0) if reals]
    if name.startswith("ppocr"):
        shapes = [(1, 736, 32), (9, 32, 32)] if name == "ppocr_v3_det" else [(1, 48, 777), (9, 48, 35)]
        feeds += printed(*shapes)(rng)
    elif "input_ids" in first:
        for shape in (1, 300), (9, 1):
            ids = rng.integers(0, first["input_ids"].max(), shape)
            feeds.append({key: np.ones(shape, np.int64) for key in first} | {"input_ids": ids})
    elif name == "piper":
        feeds.append(first | {"input": rng.integers(3, 150, (1, 61)), "input_lengths": np.array([61])})
    elif name == "silero_vad":
        feeds.append(first | {"input": first["input"].repeat(4, 0), "state": first["state"].repeat(4, 1)})
    return feeds


def subject_of(name: str, rng: np.random.Generator) -> tuple[onnx.ModelProto, list[Feed], list[Feed]]:
    """The model, its ordinary feeds and its far ones."""
    if name not in GRAPHS:
        return onnx.load(corpus.path(name)), FEEDS[name](rng), far_feeds(name, rng)
    build, feeds = GRAPHS[name]
    usual = {
        "detector": {"image": rng.standard_normal((1, 3, 64, 96), np.float32)},
        "tabular": {"numbers": rng.standard_normal((4, 3), np.float32), "country": np.arange(4)},
        "decoder": {"input_ids": rng.integers(9, 99, (2, 12)), "past_key": np.ones((2, 4, 16), np.float32)},
    }
    return build(), [usual[name]], feeds(rng)


def results(model: onnx.ModelProto, feeds: list[Feed]) -> Iterator[list[np.ndarray] | None]:
    runtime = session(model.SerializeToString())
    return (quietly(runtime.run, None, feed) for feed in feeds)


def differs(want: list[np.ndarray], got: list[np.ndarray] | None) -> bool:
    def apart(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape != b.shape or not np.allclose(a, b, 0, 1e-3 * np.abs(a).max(initial=0), equal_nan=True)

    return got is None or any(map(apart, want, got))


def observe(model: onnx.ModelProto, usual: list[Feed], far: list[Feed], rng: random.Random) -> dict[str, Seen]:
    """The inputs, the ids of every look-up and a sample of the other tensors, on both sets of feeds."""
    made = [node.output[0] for node in model.graph.node if node.op_type != "Constant"]
    ids = [node.input[1] for node in model.graph.node if node.op_type == "Gather" and node.input[1] in made]
    own = {value.name for value in model.graph.output}
    names = sorted({*rng.sample(made, min(SAMPLED_TENSORS, len(made))), *ids[:8]} - own)
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    sides = [
        [feed | dict(zip(names, found, strict=True)) for feed, found in zip(feeds, results(probe, feeds), strict=True)]
        for feeds in (usual, far)
    ]
    seen = {name: Seen(*([tensors[name] for tensors in side] for side in sides)) for name in sides[0][0]}
    return {name: each for name, each in seen.items() if each.far[0].dtype in (np.float32, np.int64)}


def in_turns(edits: list[AimedEdit], rng: random.Random) -> list[AimedEdit]:
    """In a seeded order that takes the kinds in turn."""
    groups = [[edit for edit in edits if edit.kind == kind] for kind in sorted({edit.kind for edit in edits})]
    groups = [rng.sample(group, len(group)) for group in rng.sample(groups, len(groups))]
    return [edit for turn in itertools.zip_longest(*groups) for edit in turn if edit]


def run(name: str, count: int, with_peers: bool, seed: int) -> Iterator[dict]:
    rng = random.Random(f"{name} {seed}")
    original, usual, far = subject_of(name, np.random.default_rng(seed))
    wanted = list(results(original, far))
    assert None not in wanted, f"{name} does not run on its far feeds"
    seen = observe(original, usual, far, rng)
    data = {tensor: each for tensor, each in seen.items() if each.far[0].ndim > 1 or tensor in far[0]}
    generic = [edit for tensor, each in data.items() for edit in inserted(tensor, each)]
    written = [AimedEdit(*entry) for entry in WRITTEN.get(name, ())]
    peers = working_peers(original, usual[-1]) if with_peers else {}
    for edit in (*written, *in_turns([*generic, *of_tables(original, seen)], rng)[: 4 * count + 10]):
        if not count:
            return
        edited = onnx.ModelProto()
        edited.CopyFrom(original)
        touched = edit.change(edited)
        if not any(map(differs, wanted, results(edited, far))):
            continue
        count -= edit not in written
        row = {"model": name, "kind": edit.kind, "node": edit.place}
        row |= {peer: not quietly(check, edited) for peer, check in peers.items()}
        former = scramble(edited, rng)
        report = surgery.compare(original, edited).to_dict()
        row["compare"], row["reason"] = report["verdict"], report["reason"]
        row["compare located"] = False
        if region := report["first_failure"]:
            named = None if max(len(region["nodes"]), len(region["edited_nodes"])) <= LARGEST_REGION else 1
            old = {node.name for node in original.graph.node if not touched.isdisjoint(node.output)}
            new = any(former.get(node) in touched for node in region["edited_nodes"][:named])
            row["compare located"] = new or not old.isdisjoint(region["nodes"][:named])
        yield row


if __name__ == "__main__":
    main(__doc__, COUNTS, run, ["compare"])
