"""Fuse real decoders, generate with them and time them beside the peers: `python -m benchmarks.decoders [NAME ...]`.

A model that the corpus folder lacks is exported by `--exporter`, a Python that has `optimum-onnx`. `--builder` is a
Python that has `onnxruntime-genai`, torch and transformers. Times are CPU time over the original's, on one thread,
interleaved, with ONNX Runtime's optimisation on. Generating and timing use none of the product.
"""

import argparse
import contextlib
import logging
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import psutil

import surgery
from tests.corpus.build import FOLDER
from tests.corpus.score import census, nodes, session


class Source(NamedTuple):
    repo: str
    task: str
    file: str
    long_cache: int  # within its positions
    encoded: int = 0  # the length of the encoder's output
    peer_type: str = "gpt2"  # as ONNX Runtime's transformer optimiser names it


MERGED = "decoder_model_merged.onnx"
MODELS = {
    "smollm2": Source("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past", "model.onnx", 1024),
    "gpt2": Source("distilbert/distilgpt2", "text-generation-with-past", "model.onnx", 1000),
    "whisper_merged": Source(
        "openai/whisper-tiny", "automatic-speech-recognition-with-past", MERGED, 440, 1500, "bart"
    ),
    "t5_merged": Source("google-t5/t5-small", "text2text-generation-with-past", MERGED, 512, 64, "t5"),
}
PAST_SLOTS = {"Attention": 4, "MultiHeadAttention": 6, "GroupQueryAttention": 3}
UNPADDED = "ort-unpadded-attention@*"
EXPORT = (
    "import sys; from optimum.exporters.onnx import main_export; "
    "main_export(sys.argv[1], sys.argv[2], task=sys.argv[3], do_validation=False, dtype='fp32')"
)
# The builder runs as a script, since importing its package loads a library that reports usage.
BUILDER = "import importlib.util as u; print(u.find_spec('onnxruntime_genai').submodule_search_locations[0])"


def exported(name, exporter):
    if not (file := FOLDER / f"{name}.onnx").exists():
        source = MODELS[name]
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([exporter, "-c", EXPORT, source.repo, folder, source.task], check=True)
            shutil.move(Path(folder, source.file), file)
    return file


def fuse_with_check(original, out):
    """Run the command as a user would. Returns its exit code, CPU seconds, and the peak GB of all its processes."""
    command = [sys.executable, "-m", "surgery", "fuse", original, "-o", out, "--target", "onnxruntime"]
    process, peak, seconds = psutil.Popen(command, stdout=subprocess.DEVNULL), 0, {}
    family, listed = [process], 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            if time.monotonic() > listed + 2:  # listing takes longer than measuring
                family, listed = [process, *process.children(recursive=True)], time.monotonic()
            peak = max(peak, sum(each.memory_info().rss for each in family))
            seconds |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
        time.sleep(0.1)
    return process.returncode, sum(seconds.values()), peak / 1e9


def fuse_standard(original, out):
    editor = surgery.open(original, opset=23)
    editor.approve_all()
    editor.export(out, parity=False)


def fuse_unpadded(fused, out):
    editor = surgery.open(fused, target="onnxruntime")
    if any(proposal.id == UNPADDED for proposal in editor.proposals):
        editor.approve(UNPADDED)
        editor.approve_all()
        editor.export(out, parity=False)


def optimise(original, out, model_type):
    from onnxruntime.transformers import optimizer

    logging.disable()
    optimizer.optimize_model(str(original), model_type, opt_level=0).save_model_to_file(str(out))


def build(python, repo, folder):
    package = subprocess.run([python, "-c", BUILDER], capture_output=True, text=True, check=True).stdout.strip()
    flags = ["-m", repo, "-o", folder, "-p", "fp32", "-e", "cpu", "-c", folder / "cache"]
    script = Path(package, "models", "builder.py")
    subprocess.run([python, script, *flags, "--extra_options", "hf_token=false"], check=True, capture_output=True)


def apart(function, *arguments):
    """Call a function in a process of its own, which returns its memory and may crash."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        if error := pool.submit(function, *arguments).exception():
            print(f"{function.__name__} failed: {error!r:.200}", file=sys.stderr)


class Decoder:
    """A session, fed by the names that Optimum gives its inputs."""

    def __init__(self, file, encoded):
        self.session, self.encoded = session(file, "on"), encoded
        self.shapes = {port.name: port.shape for port in self.session.get_inputs()}

    def first_feed(self, mask, head_size):
        batch, rng = len(mask), np.random.default_rng(0)
        pasts = {name: shape for name, shape in self.shapes.items() if name.startswith("past_key_values")}
        feed = {name: np.zeros((batch, shape[1], 0, head_size), "f") for name, shape in pasts.items()}
        feed |= {"input_ids": rng.integers(300, 3000, mask.shape), "attention_mask": mask}
        feed |= {"position_ids": np.maximum(mask.cumsum(1) - 1, 0), "use_cache_branch": np.array([False])}
        if self.encoded:
            width = self.shapes["encoder_hidden_states"][2]
            feed["encoder_hidden_states"] = rng.standard_normal((batch, self.encoded, width), "f") * 0.3
            feed["encoder_attention_mask"] = np.pad(mask, [(0, 0), (self.encoded, 0)], "edge")[
                :, : -self.encoded - 1 : -1
            ]
        return feed

    def run(self, feed):
        results = self.session.run(None, {name: feed[name] for name in self.shapes})
        return dict(zip((port.name for port in self.session.get_outputs()), results, strict=True))

    def next_feed(self, feed):
        outputs, is_first = self.run(feed), not feed["use_cache_branch"][0]
        kept = {name: y for name, y in outputs.items() if is_first or ".encoder." not in name}
        return (
            feed
            | {name.replace("present", "past_key_values"): y for name, y in kept.items()}
            | {"input_ids": outputs["logits"][:, -1:].argmax(-1), "position_ids": feed["position_ids"][:, -1:] + 1}
            | {"attention_mask": np.pad(feed["attention_mask"], [(0, 0), (0, 1)], constant_values=1)}
            | {"use_cache_branch": np.array([True])}
        )

    def generate(self, feed, steps=16):
        return [(feed := self.next_feed(feed))["input_ids"].tolist() for _ in range(steps)]


def ratios(decoders, feed, rounds):
    """Each decoder's median time over the first one's in the same round, and the first one's milliseconds."""
    times = {label: [] for label in decoders}
    for turn in range(rounds + 1):
        labels = list(decoders)
        for label in labels[turn % len(labels) :] + labels[: turn % len(labels)]:
            start = time.process_time()
            decoders[label].run(feed)
            times[label].append(time.process_time() - start)
    first = np.array(times["original"][1:])
    cells = {label: f"{statistics.median(each[1:] / first):.2f}" for label, each in times.items()}
    return cells | {"original": f"{statistics.median(first) * 1000:.1f} ms"}


def described(file):
    """The cells for a file's ops, its attentions that take a past, and its megabytes."""
    model = onnx.load(file, load_external_data=False)
    holders = sum(any(n.input[PAST_SLOTS[n.op_type] :][:1]) for n in nodes(model.graph) if n.op_type in PAST_SLOTS)
    size = sum(each.stat().st_size for each in file.parent.glob(f"{file.name}*"))
    return [f"{census(model).total():,}", str(holders), f"{size / 1e6:.0f}"]


def compare(name, files, rounds):
    source = MODELS[name]
    original = Decoder(files["original"], source.encoded)
    head_size = next(shape[3] for port, shape in original.shapes.items() if port.startswith("past_key_values"))
    masks = [(np.arange(12, 0, -1) <= np.array(lengths)[:, None]).astype(np.int64) for lengths in ([12], [12, 5, 1])]
    prompts = [original.first_feed(mask, head_size) for mask in masks]
    wanted = [original.generate(feed) for feed in prompts]
    decoders, cells = {}, {}
    for label, file in files.items():
        try:
            decoder = original if label == "original" else Decoder(file, source.encoded)
            same = [decoder.generate(feed) == want for feed, want in zip(prompts, wanted, strict=True)]
        except Exception:  # the runtime's errors share no narrower base class
            cells[label] = ["fails", *[""] * 7]
        else:
            decoders[label] = decoder
            cells[label] = [*described(file), *("same" if each else "differ" for each in same)]
    short, long = (original.first_feed(np.ones((1, n), np.int64), head_size) for n in (128, source.long_cache))
    timed = [(original.next_feed(short), rounds), (original.next_feed(long), rounds // 3), (short, rounds // 10)]
    for feed, count in timed:
        for label, cell in ratios(decoders, feed, max(count, 3)).items():
            cells[label].append(cell)
    heading = f"Tokens | Tokens, padded | Token at 128 | Token at {source.long_cache:,} | Prompt of 128"
    print(f"| `{name}` | Ops | Caches held | MB | {heading} |\n|---|--:|--:|--:|---|---|--:|--:|--:|")
    for label, row in cells.items():
        print(f"| {label} | {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--exporter", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--builder", metavar="PYTHON", help="also time the GenAI model builder's file")
    parser.add_argument("--rounds", type=int, default=60, help="for the time of a token")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the files here, and use those that are there")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"unknown: {', '.join(unknown)}")
    print(f"onnxruntime {version('onnxruntime')}")
    for name in options.names or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(options.keep or scratch, name)).mkdir(parents=True, exist_ok=True)
            original, source = exported(name, options.exporter), MODELS[name]
            standard, ours, unpadded, peer = (folder / f"{each}.onnx" for each in ("23", "ort", "unpadded", "peer"))
            built = folder / "genai" / "model.onnx"
            if not ours.exists():
                code, seconds, gigabytes = fuse_with_check(original, ours)
                print(f"\nFused and checked in {seconds:.0f} CPU s and {gigabytes:.2f} GB, with exit code {code}.\n")
            jobs = [(fuse_standard, original, standard), (fuse_unpadded, ours, unpadded)]
            for function, *arguments in [*jobs, (optimise, original, peer, source.peer_type)]:
                if not arguments[1].exists():
                    apart(function, *arguments)
            if options.builder and name == "smollm2" and not built.exists():  # the only one of its architectures
                apart(build, options.builder, source.repo, built.parent)
            files = {"original": original, "opset 23": standard, "`onnxruntime`": ours, "the same, unpadded": unpadded}
            files |= {"transformer optimiser": peer, "GenAI model builder": built}
            compare(name, {label: file for label, file in files.items() if file.exists()}, options.rounds)


if __name__ == "__main__":
    main()
