"""What `compare(lossy=True)` returns."""

from __future__ import annotations

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from surgery.errors import SurgeryError
from surgery.parity.lossy.effects import LayerEffect
from surgery.run.metrics import Loss
from surgery.tables import Listing, as_text, html_table, text_table
from surgery.text import counted

_SHOWN = 10


def decibels(noise: float) -> float:
    """Signal to noise, from the noise's share of the power."""
    return math.inf if noise == 0 else -10 * math.log10(noise)


def _in_decibels(noise: float) -> str:
    return "exact" if noise == 0 else "NaN or Inf" if math.isinf(noise) else f"{decibels(noise):.1f} dB"


class LayerEffects(Listing[LayerEffect]):
    header = ("Layer", "Op", "Signal to noise in the outputs", "In its own result")
    nothing = "No layer loses anything."

    def row(self, item: LayerEffect) -> list[str]:
        more = f" and {len(item.nodes) - 1} more" if len(item.nodes) > 1 else ""
        return [item.name + more, item.op, _in_decibels(item.effect), _in_decibels(item.own_noise)]


@dataclass(frozen=True, eq=False, repr=False)
class LossyComparison:
    """How far a lossy model is from its original on ONNX Runtime's optimised kernels. It has no verdict."""

    output: str  # the first float output, which `top1`, `cosine` and `kl` are about
    losses: Mapping[str, Loss]  # by metric, as `quantize` counts them; only those that fit the output
    noise: float  # the mean over feeds and outputs of the difference's power over the original's
    feeds: int
    generated: bool  # whether the feeds are
    layers: LayerEffects  # the worst first
    notes: Sequence[str]

    @property
    def top1(self) -> float | None:
        """The share of rows whose best class is the original's."""
        return 1 - self.losses["top1"].mean if "top1" in self.losses else None

    @property
    def cosine(self) -> float | None:
        """The cosine similarity."""
        return 1 - self.losses["cosine"].mean if "cosine" in self.losses else None

    @property
    def kl(self) -> float | None:
        """The KL divergence in nats."""
        return self.losses["kl"].mean if "kl" in self.losses else None

    @property
    def snr(self) -> float:
        """Signal to noise in decibels."""
        return decibels(self.noise)

    def worst(self, count: int = _SHOWN) -> list[LayerEffect]:
        """The layers that move the outputs most, the worst first."""
        if isinstance(count, bool) or not hasattr(count, "__index__") or count < 0:
            raise SurgeryError(f"`worst` takes the number of layers to list, such as 10, not {count!r}.")
        return LayerEffects(self.layers[:count])

    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON data, with null for an infinite one."""

        def finite(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in values.items()}

        return {
            **finite({name: getattr(self, name) for name in ("output", "top1", "cosine", "kl", "snr")}),
            "feeds": self.feeds,
            "generated": self.generated,
            "layers": [finite(asdict(layer)) for layer in self.layers],
            "notes": list(self.notes),
        }

    def _figures(self) -> list[list[str]]:
        rows = [[f"On {counted(self.feeds, 'generated feed' if self.generated else 'feed')}", "Mean", "95% interval"]]
        titles = {"top1": "Top-1 agreement", "cosine": "Cosine similarity", "kl": "KL divergence"}
        for name, loss in self.losses.items():
            ends = (loss.mean, loss.low, loss.high)
            mean, *bounds = ends if name == "kl" else (1 - end for end in ends)
            interval = "" if math.isinf(loss.high) else "{:.4g} to {:.4g}".format(*sorted(bounds))
            rows.append([f"{titles[name]} of {self.output}", f"{mean:.4g}", interval])
        return [*rows, ["Signal to noise", _in_decibels(self.noise), ""]]

    def _worst_rows(self) -> list[Sequence[str]]:
        return [self.layers.header, *map(self.layers.row, self.worst())]

    def __repr__(self) -> str:
        layers = [text_table(self._worst_rows())] if self.layers else []
        return "\n\n".join([text_table(self._figures()), *layers, *self.notes])

    def _repr_html_(self) -> str:
        layers = html_table(self._worst_rows()) if self.layers else ""
        return html_table(self._figures()) + layers + as_text("".join(f"<p>{html.escape(x)}</p>" for x in self.notes))
