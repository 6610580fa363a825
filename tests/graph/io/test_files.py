"""Where models and their weights come from, and what is said when they are not there."""

import io
import os
import pickle
import zipfile

import numpy as np
import onnx
import psutil
import pytest

import surgery
from surgery import SurgeryError, graph
from surgery.editor import store_of
from tests.judge import same
from tests.text_models import model


def save_external(folder, *, one_file=True):
    folder.mkdir(parents=True, exist_ok=True)
    options = {"all_tensors_to_one_file": one_file, "location": "weights.bin", "size_threshold": 300}
    onnx.save(surgery.sample(), folder / "model.onnx", save_as_external_data=True, **options)
    return folder / "model.onnx"


def assert_is_sample(editor):
    editor.approve_all()
    assert same(surgery.sample(), editor.to_proto()) is None


def test_path_bytes_and_proto_are_one_model(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    proto = surgery.sample()
    onnx.save(proto, tmp_path / "我的 模型.onnx")
    for source in (proto, proto.SerializeToString(), tmp_path / "我的 模型.onnx", "~/我的 模型.onnx"):
        assert surgery.open(source).to_proto() == proto


@pytest.mark.parametrize(
    ("suffix", "encoding"), [(".onnxtxt", "utf-16"), (".textproto", "utf-8"), (".json", "utf-8-sig")]
)
def test_text_files(suffix, encoding, tmp_path):
    proto, file = model("g (float[2] x) => (float[2] y) { y = Relu (x) }"), tmp_path / f"m{suffix}"
    onnx.save(proto, file)
    file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    assert same(proto, surgery.open(file).to_proto()) is None


def test_external_data_in_many_files_after_a_chdir(tmp_path, monkeypatch):
    proto = surgery.sample()
    for index, tensor in enumerate(t for t in proto.graph.initializer if len(t.raw_data) > 300):
        onnx.external_data_helper.set_external_data(tensor, f"w{index}")
    onnx.save(proto, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    editor = surgery.open("model.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert len(graph.source_files(store_of(editor).original)) > 5
    assert_is_sample(editor)


def test_hub_cache_links(tmp_path):
    save_external(tmp_path / "blobs")
    snapshot = tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    for name, blob in (("model.onnx", "1f"), ("weights.bin", "2e")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_is_sample(surgery.open(snapshot / "model.onnx"))


def test_weights_stay_on_disk_until_needed(tmp_path, monkeypatch):
    file = save_external(tmp_path)
    read, tobytes = [], graph.weights.FileWeight.tobytes
    monkeypatch.setattr(graph.weights.FileWeight, "tobytes", lambda self: read.append(self.size) or tobytes(self))
    editor = surgery.open(file)
    assert editor.proposals
    assert len(editor.approve_all(["fold-batch-norm", "squeeze-excitation", "linear"])) == 7
    assert max(read, default=0) < 1024
    editor.to_proto()
    assert max(read) == 32 * 24 * 3 * 3


def test_no_file_stays_open(tmp_path):
    weights = [onnx.numpy_helper.from_array(np.full(300, index, np.float32), f"w{index}") for index in range(10_000)]
    proto = model("g (float[300] x) => (float[300] y) { y = Sum (x) }")
    proto.graph.initializer.extend(weights)
    proto.graph.node[0].input.extend(weight.name for weight in weights)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    loaded = graph.load(tmp_path / "m.onnx")
    assert graph.to_proto(loaded).graph.initializer[7] == weights[7]
    assert [file for file in psutil.Process().open_files() if file.path.startswith(str(tmp_path))] == []


def test_weights_that_change_while_open_are_not_used(tmp_path):
    editor = surgery.open(save_external(tmp_path))
    data = tmp_path / "weights.bin"
    data.write_bytes(bytes(data.stat().st_size))
    os.utime(data, ns=(0, 1))
    with pytest.raises(SurgeryError, match="has changed since the model was opened"):
        editor.to_proto()


def test_missing_and_short_weights(tmp_path):
    file = save_external(tmp_path)
    with pytest.raises(SurgeryError, match="Pass the path"):
        surgery.open(file.read_bytes())
    os.truncate(tmp_path / "weights.bin", 1000)
    with pytest.raises(SurgeryError, match=r"weights\.bin is cut off"):
        surgery.open(file)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(SurgeryError, match=r"'weights\.bin' is missing"):
        surgery.open(file)


@pytest.mark.parametrize("how", ["parent", "absolute", "link"])
def test_weights_outside_the_folder_are_refused(how, tmp_path):
    file = save_external(tmp_path / "model")
    outside = (tmp_path / "model" / "weights.bin").rename(tmp_path / "outside.bin")
    (tmp_path / "model" / "weights.bin").symlink_to(outside)
    proto = onnx.load(file, load_external_data=False)
    for entry in (e for tensor in proto.graph.initializer for e in tensor.external_data if e.key == "location"):
        entry.value = {"parent": "../outside.bin", "absolute": str(outside), "link": "weights.bin"}[how]
    file.write_bytes(proto.SerializeToString())
    with pytest.raises(SurgeryError, match="outside its folder"):
        surgery.open(file)


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"")
    return buffer.getvalue()


def spoiled(change):
    proto = surgery.sample()
    change(proto)
    return proto.SerializeToString()


NOT_MODELS = {
    "is empty": b"",
    "cut off": surgery.sample().SerializeToString()[:5000],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "web page": b"\n<!DOCTYPE html><html></html>",
    "PyTorch checkpoint": zipped("model/data.pkl"),
    "another pickle": pickle.dumps({"weight": 1}),
    "zip archive": zipped("model.onnx"),
    "safetensors": (2).to_bytes(8, "little") + b'{"a": 1}',
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(20),
    ".ort format": b"\x14\0\0\0ORTM" + bytes(20),
    "not an ONNX model": b"hello",
    "has a cycle": spoiled(lambda proto: proto.graph.node[0].input.__setitem__(0, "logits")),
    "which nothing produces": spoiled(lambda proto: proto.graph.node[0].input.__setitem__(0, "ghost")),
    "not a valid ONNX model": spoiled(lambda proto: proto.graph.node.append(proto.graph.node[0])),
    "does not hold": spoiled(lambda proto: proto.graph.initializer[0].dims.append(2)),
    "names no opset": spoiled(lambda proto: proto.ClearField("opset_import")),
    "newer surgery": spoiled(lambda proto: proto.opset_import.add(domain="surgery", version=2)),
}


@pytest.mark.parametrize("words", NOT_MODELS)
def test_says_what_the_file_is(words, tmp_path):
    (tmp_path / "m.onnx").write_bytes(NOT_MODELS[words])
    with pytest.raises(SurgeryError, match=words) as raised:
        surgery.open(tmp_path / "m.onnx")
    assert "\n" not in str(raised.value)


def test_not_a_file(tmp_path):
    for source, words in ((tmp_path / "no.onnx", "does not exist"), (tmp_path, "is a folder"), (3, "not int")):
        with pytest.raises(SurgeryError, match=words):
            surgery.open(source)
