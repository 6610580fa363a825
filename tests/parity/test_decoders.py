"""Parity runs a decoder as it is used: a prefill, one token on a cache, and a generation that feeds the cache back."""

import random

import numpy as np
import onnx
import pytest

import surgery
from surgery import graph
from surgery.run.baseline import Baseline
from surgery.run.inputs.decoder import decoder_of
from surgery.run.reading import read
from surgery.run.runner import Runner
from tests import decoders
from tests.decoders import decoder
from tests.running import run


def graphs(proto):
    yield proto
    for attribute in (each for node in proto.node for each in node.attribute if each.HasField("g")):
        yield from graphs(attribute.g)


def scrambled(proto):
    """The model with meaningless names and shuffled outputs and inputs, and each new name's old one."""
    ports = [*proto.graph.input, *proto.graph.output]
    names = {port.name: f"t{n}" for n, port in enumerate(random.Random(0).sample(ports, len(ports)))}
    sizes = {}
    for port in ports:
        port.name = names[port.name]
        for dim in (dim for dim in port.type.tensor_type.shape.dim if dim.dim_param):
            dim.dim_param = sizes.setdefault(dim.dim_param, f"d{len(sizes)}")
    for node in (node for each in graphs(proto.graph) for node in each.node):
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    for side in (proto.graph.input, proto.graph.output):
        side.sort(key=lambda port: port.name)
    return proto, {new: old for old, new in names.items()}


def baseline(proto, **points):
    return Baseline(read(graph.load(proto)), [], points, 0)


def generation(report):
    return next(section for section in report.sections if section.title == "Generation")


@pytest.mark.parametrize("options", [{}, {"rotary": False}, {"merged": True}], ids=str)
@pytest.mark.parametrize("fused", [False, True])
def test_the_parts_are_found_without_their_names(options, fused):
    proto = decoder(**options)
    if fused:
        (editor := surgery.open(proto, opset=23)).approve_all()
        proto = editor.to_proto()
    proto, was = scrambled(proto)
    found = decoder_of(read(graph.load(proto)))
    pairs = {was[cache.past]: (was[cache.present], cache.axis) for cache in found.caches}
    pasts = [name for name in was.values() if name.startswith("past")]
    assert pairs == {n: (n.replace("past_key_values", "present"), None if "encoder" in n else 2) for n in pasts}
    parts = [found.tokens.name, found.mask.name, *(port.name for port in found.positions), found.logits]
    assert [was[name] for name in parts] == ["input_ids", "attention_mask", "position_ids", "logits"]
    assert (found.switch is not None) == ("merged" in options)


@pytest.mark.parametrize("merged", [False, True])
def test_generated_feeds_are_those_of_real_use(merged):
    proto, key = decoder(merged=merged), "past_key_values.0.decoder.key" if merged else "past_key_values.0.key"
    with Runner() as runner:
        feeds = baseline(proto).trials(runner).feeds
    assert [(feed["input_ids"].shape[1], feed[key].shape[2]) for feed in feeds] == [(5, 6), (1, 17), (11, 0)]
    for feed in feeds:
        cached, mask = feed[key].shape[2], feed["attention_mask"]
        assert np.array_equal(feed["position_ids"], np.maximum(mask.cumsum(1) - 1, 0)[:, cached:])
        assert not merged or feed["use_cache_branch"] == (cached > 0)
    assert feeds[1]["attention_mask"][:, [0, -1]].tolist() == [[1, 1], [0, 1]]
    # The first layer's values depend on the token alone, so each cached one is that of some id.
    every_id = {"input_ids": np.arange(decoders.VOCABULARY)[None], "attention_mask": np.ones((1, 96), np.int64)}
    first = {name: value[:1] for name, value in feeds[2].items()} | every_id | {"position_ids": every_id["input_ids"]}
    value = key.removesuffix("key") + "value"
    known = run(proto, **first)[value.replace("past_key_values", "present")][0, 0]
    assert np.abs(feeds[1][value][0, 0, :, None] - known).max(-1).min(-1).max() < 1e-5


@pytest.mark.parametrize(
    ("point", "sizes"),
    [
        ({"input_ids": (2, 7)}, (2, 7, 0)),
        ({"input_ids": (1, 1), "attention_mask": (1, 100)}, (1, 1, 99)),
        ({"past_key_values.1.value": (3, 2, 40, 16)}, (3, 1, 40)),
    ],
)
def test_sizes_that_a_profile_leaves_open_follow_from_it(point, sizes):
    with Runner() as runner:
        feed = baseline(decoder(), opt=point).trials(runner).feeds[0]
    assert (*feed["input_ids"].shape, feed["past_key_values.0.key"].shape[2]) == sizes


@pytest.mark.parametrize("merged", [False, True])
def test_the_report_has_the_tokens_that_a_plain_loop_gives(merged, tmp_path):
    proto, (ids, mask) = decoder(merged=merged, layers=1), decoders.prompt(5, 2)
    feed = {"input_ids": ids, "attention_mask": mask, "position_ids": np.maximum(mask.cumsum(1) - 1, 0)}
    feed |= {port.name: np.zeros((2, 2, 0, 16), "f") for port in proto.graph.input if port.name.startswith("past")}
    if merged:
        feed["encoder_hidden_states"] = np.random.default_rng(1).standard_normal((2, 7, 64), "f")
        feed["use_cache_branch"] = np.array([False])
    editor = surgery.open(proto, inputs=feed)
    editor.approve_all("rms-norm")
    report = editor.export(tmp_path / "out.onnx")
    assert "greedy generation gives the same 16 tokens" in report.reason
    found = generation(surgery.Report.load(tmp_path / "out.parity.json")).data
    assert found["before"] == found["after"] == decoders.tokens(decoders.generate(proto, ids, mask, 8)).tolist()
    assert (found["tokens_agree"], found["first_parting"], found["padding"]) == (True, None, [0, 3])
    assert " ".join(map(str, found["after"][1])) in (tmp_path / "out.parity.html").read_text("utf-8")


def edited(change):
    proto = decoder(layers=1)
    change(proto.graph)
    return proto


def test_a_model_that_ignores_padding_parts_on_a_padded_row():
    def attend_to_padding(main):
        cast = next(node for node in main.node if node.input[:1] == ["attention_mask"])
        cast.CopyFrom(onnx.helper.make_node("Equal", ["attention_mask"] * 2, cast.output))

    report = surgery.compare(decoder(layers=1), edited(attend_to_padding))
    found = generation(report).data
    row, step, before, after, margin = found["first_parting"].values()
    assert (report.verdict, generation(report).verdict, found["tokens_agree"]) == ("fail", "fail", False)
    assert found["padding"][row] > 0
    assert margin > 0
    assert found["before"][0] == found["after"][0]
    assert (found["before"][row][step], found["after"][row][step]) == (before, after)
    assert all(old[:step] == new[:step] for old, new in zip(found["before"], found["after"], strict=True))
    assert f"first parts at new token {step + 1} of row {row}, with {after} for {before}" in report.reason


def test_a_step_that_changes_results_has_its_tokens_measured():
    editor = surgery.open(decoder(layers=1))
    editor.set_weight("layers.0.down", -editor.weight("layers.0.down"))
    report = editor.parity()
    assert (report.verdict, generation(report).verdict) == ("pass", "measured")
    assert "greedy generation first parts at" in report.reason


def test_an_edit_that_breaks_only_the_prefill_fails_whatever_inputs_are_given():
    def read_the_last_cached(main):
        (concat,) = [node for node in main.node if node.op_type == "Concat" and "past_key_values.0.key" in node.input]
        concat.input[0] = "same"
        main.initializer.append(onnx.numpy_helper.from_array(np.array([0, 2, 0, -1]), "target"))
        main.node.insert(0, onnx.helper.make_node("Reshape", ["past_key_values.0.key", "target"], ["same"]))

    original = decoder(layers=1)
    assert surgery.compare(original, edited(read_the_last_cached)).verdict == "fail"
    report = surgery.compare(original, edited(read_the_last_cached), {"past_key_values.0.key": [1, 2, 5, 16]})
    assert report.verdict == "fail"
    assert "in greedy generation the edited model stops at new token 1" in report.reason.lower()


def test_a_shared_size_is_one_assumption_however_many_steps_make_it():
    editor = surgery.open(decoder(), target="onnxruntime")
    editor.approve_all()
    names = [clause.split("'")[1] for clause in editor.parity().assumptions if clause.startswith("the sizes named")]
    assert names and len(names) == len(set(names))


def test_a_bound_on_the_cache_is_reached_though_the_prefill_leaves_it_empty():
    original, edited = decoder(), decoder()
    past = next(port.name for port in edited.graph.input if "past" in port.name)
    for node in edited.graph.node:
        node.input[:] = ["bounded" if name == past else name for name in node.input]
    edited.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1000), "bound"))
    parts = [("Sub", [past, "bound"], ["over"]), ("Relu", ["over"], ["excess"]), ("Sub", [past, "excess"], ["bounded"])]
    for part in reversed(parts):
        edited.graph.node.insert(0, onnx.helper.make_node(*part))
    assert surgery.compare(original, edited).verdict == "fail"
