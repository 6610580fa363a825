"""Hold built models against Pillow and NumPy: `python -m benchmarks.building RESNET PHOTOS [JOB ...]`.

RESNET is an export of microsoft/resnet-50 with its classifier, and PHOTOS a folder of .jpg and .png files.
The jobs are classifier, detector, embedder and halves.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import surgery
from tests import corpus
from tests.edits.building import models
from tests.running import noise, session

Photos = list[Image.Image]


def classifier(resnet: Path, photos: Photos) -> Iterator[str]:
    """Against Pillow as it is used, which rounds to whole grey levels after each axis, and in its float mode."""
    original = session(onnx.load(resnet))
    name = original.get_inputs()[0].name
    for opset in (None, 18):
        editor = surgery.open(resnet, opset=opset)
        editor.preprocess(name, swap_channels=True, resize="crop", crop_fraction=0.875, **models.IMAGENET)
        editor.postprocess(original.get_outputs()[0].name, "top-k", k=5, softmax=True)
        verdict = editor.parity().verdict
        editor.expose(f"{name}/preprocessed")
        built, gaps, five = session(editor.to_proto()), np.zeros((2, 2)), 0
        for photo in photos:
            width, height = (side * 256 // min(photo.size) for side in photo.size)
            left, top = (width - 224) // 2, (height - 224) // 2
            crop = photo.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
            got, classes, pixels = built.run(None, {name: np.asarray(photo)[None, ..., ::-1]})
            for mode, resized in enumerate([models.centre_crop(np.asarray(photo), 224, 224, 0.875), np.asarray(crop)]):
                x = ((resized / 255 - models.MEAN) / models.STD).transpose(2, 0, 1)[None].astype(np.float32)
                powers = np.exp(original.run(None, {name: x})[0][0])
                levels = np.abs((pixels - x)[0].T * models.STD * 255).max()
                gaps[mode] = np.maximum(
                    gaps[mode], [levels, np.abs(got[0] - (powers / powers.sum())[classes[0]]).max()]
                )
            five += classes[0].tolist() == np.argsort(-powers)[:5].tolist()
        yield f"opset {editor.opset}: parity {verdict}; the same five classes in order on {five} of {len(photos)}"
        for mode, (levels, scores) in zip(("float", "8-bit"), gaps, strict=True):
            yield f"  Pillow's {mode} mode: pixels within {levels:.2g} grey levels, probabilities within {scores:.2g}"


def detector(_: Path, photos: Photos) -> Iterator[str]:
    editor = surgery.open(proto := models.detector(640, 80))
    editor.preprocess("images", dtype="uint8", layout="HWC", resize="letterbox", scale=1 / 255)
    editor.postprocess("output0", "nms", score_threshold=0.7)
    original, built = session(proto), session(editor.to_proto())
    gaps, count, matched = [], 0, 0
    for image in map(np.asarray, photos):
        canvas, place = models.letterbox(image, 640, 640)
        rows = original.run(None, {"images": (canvas / 255).transpose(2, 0, 1)[None]})[0][0].T
        wanted = models.detections(rows, 0.7)
        boxes, classes = built.run(["boxes", "classes"], {"images": image})
        assert len(boxes) == len(wanted)
        for box, label in zip(models.in_picture(wanted[:, :4], place, image), wanted[:, 5], strict=True):
            gaps.append(np.abs(boxes[classes == label] - box).max(1).min(initial=np.inf))
        count += len(wanted)
        matched += classes.tolist() == wanted[:, 5].tolist()
    yield (
        f"parity {editor.parity().verdict}; {count} boxes, within {max(gaps):.1e} pixels; "
        f"same order on {matched} of {len(photos)}"
    )


def embedder(*_: object) -> Iterator[str]:
    editor = surgery.open(corpus.path("minilm"))
    ids = np.random.default_rng(0).integers(1000, 20000, (3, 16))
    mask = (np.arange(16) < [[16], [9], [4]]).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask}
    (tokens,) = session(editor.to_proto()).run(None, feed | {"token_type_ids": 0 * ids})
    editor.freeze("token_type_ids", 0)
    editor.set_type(list(feed), "int32")
    editor.postprocess("last_hidden_state", "mean-pool", mask="attention_mask")
    editor.postprocess("last_hidden_state", "l2-normalize")
    mean = np.stack([rows[kept == 1].mean(0) for rows, kept in zip(tokens, mask, strict=True)])
    (got,) = session(editor.to_proto()).run(None, {name: value.astype(np.int32) for name, value in feed.items()})
    gap = np.abs(got - mean / np.linalg.norm(mean, axis=1, keepdims=True)).max()
    yield f"parity {editor.parity().verdict}; within {gap:.1e} of pooling in NumPy, on a padded batch"


def halves(resnet: Path, _: Photos) -> Iterator[str]:
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 9))
    feeds = {
        resnet: {"pixel_values": noise(1, 3, 224, 224)},
        corpus.path("ppocr_v3_det"): {"x": noise(1, 3, 64, 96)},
        corpus.path("minilm"): {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids},
    }
    for path, feed in feeds.items():
        editor = surgery.open(path)
        layers = editor.nodes(op=["Conv", "MatMul"])
        front, back = editor.split(after=layers[len(layers) // 2].outputs[0])
        whole = surgery.join(front, back)
        ops = [{node.name for node in each.nodes() if node.op != "Constant"} for each in (editor, front, back)]
        wanted, got = (session(each.to_proto()).run(None, feed)[0] for each in (editor, whole))
        yield (
            f"{path.stem}: {len(front.to_proto().graph.output)} tensors cross; {len(ops[1])} + {len(ops[2])} of "
            f"{len(ops[0])} ops, {len(ops[1] & ops[2])} in both; differs by {np.abs(got - wanted).max():g}; "
            f"parity {whole.parity().verdict}"
        )


def main(resnet: str, folder: str, *names: str) -> None:
    files = [file for file in sorted(Path(folder).iterdir()) if file.suffix.lower() in (".jpg", ".png")]
    photos = [Image.open(file).convert("RGB") for file in files]
    for job in (classifier, detector, embedder, halves):
        for line in job(Path(resnet), photos) if not names or job.__name__ in names else ():
            print(f"{job.__name__}: {line}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
