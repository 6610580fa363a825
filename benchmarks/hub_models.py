"""Export more architectures from the Hugging Face hub: `python -m benchmarks.hub_models [NAME ...]`.

Each is exported with both PyTorch exporters, as `ARCHITECTURE_script` and `ARCHITECTURE_dynamo`, into the folder of
the reference models. Exporting needs `tests/corpus/requirements.txt`; the feeds need only NumPy.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tests.corpus import build
from tests.corpus.feeds import Feed, Maker

_SIZES = [{"batch": 2, "sequence": 13, "target": 7}, {"batch": 3, "sequence": 9, "target": 5}]
_TEXT: dict[str, tuple[int | str, ...]] = {"input_ids": ("batch", "sequence"), "attention_mask": ("batch", "sequence")}
_IMAGE: dict[str, tuple[int | str, ...]] = {"pixel_values": ("batch", 3, 224, 224)}
_TARGET: dict[str, tuple[int | str, ...]] = dict.fromkeys(
    ("decoder_input_ids", "decoder_attention_mask"), ("batch", "target")
)


@dataclass(frozen=True)
class Architecture:
    repository: str
    inputs: dict[str, tuple[int | str, ...]]
    is_transformer: bool = True
    config: dict[str, Any] = field(default_factory=dict)

    def feeds(self, rng: np.random.Generator) -> list[Feed]:
        """One feed for each set of sizes. The second row of a mask is padded on the right, the third on the left."""
        return [
            {
                name: _tensor(name, [sizes[dim] if isinstance(dim, str) else dim for dim in shape], rng)
                for name, shape in self.inputs.items()
            }
            for sizes in _SIZES
        ]

    def recipe(self, *, dynamo: bool) -> build.Recipe:
        def export(out: Path) -> None:
            import torch
            from transformers import AutoModel

            model = AutoModel.from_pretrained(self.repository, dtype=torch.float32, **self.config)
            example = {name: torch.from_numpy(a) for name, a in self.feeds(np.random.default_rng(0))[0].items()}
            axes = {
                name: {axis: dim for axis, dim in enumerate(shape) if isinstance(dim, str)}
                for name, shape in self.inputs.items()
            }
            if dynamo:
                build.export(out, model, example, opset=18, dynamo=True, dynamic_shapes=(tuple(axes.values()),))
            else:
                build.export(out, model, example, opset=17, dynamic=axes)

        return export


def _tensor(name: str, shape: list[int], rng: np.random.Generator) -> Any:
    if name.endswith("_ids"):
        return rng.integers(5, 2000, shape)
    if not name.endswith("_mask"):
        return rng.standard_normal(shape, dtype=np.float32)
    mask = np.ones(shape, np.int64)
    mask[1:2, -3:] = mask[2:3, :3] = 0
    return mask


_NO_CACHE = {"use_cache": False}
ARCHITECTURES = {
    "distilbert": Architecture("distilbert/distilbert-base-uncased", _TEXT),
    "distilgpt2": Architecture("distilbert/distilgpt2", _TEXT, config=_NO_CACHE),
    "t5_small": Architecture("google-t5/t5-small", _TEXT | _TARGET, config=_NO_CACHE),
    "whisper_tiny": Architecture(
        "openai/whisper-tiny", {"input_features": ("batch", 80, 3000)} | _TARGET, config=_NO_CACHE
    ),
    "dinov2_small": Architecture("facebook/dinov2-small", _IMAGE),
    "resnet50": Architecture("microsoft/resnet-50", _IMAGE, is_transformer=False),
}
MODELS = {f"{name}_{exporter}": each for name, each in ARCHITECTURES.items() for exporter in ("script", "dynamo")}
FEEDS: dict[str, Maker] = {name: each.feeds for name, each in MODELS.items()}

if __name__ == "__main__":
    build.main({name: each.recipe(dynamo=name.endswith("_dynamo")) for name, each in MODELS.items()})
