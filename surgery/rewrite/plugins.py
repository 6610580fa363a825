"""Plugins: blocks that are functions while the model is edited, and a vendor's single op in the exported file."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from surgery.graph import DOMAIN
from surgery.rewrite.refusal import RefusalError
from surgery.text import did_you_mean, sentences

Attribute = int | float | str | Sequence[int] | Sequence[float] | Sequence[str]
Functions = Mapping[ir.OperatorIdentifier, ir.Function]

# What the built-in rules call their functions.
BUILT_IN_BLOCKS = (
    *("Attention", "ChannelShuffle", "Gelu", "GeluSigmoid", "GeluTanh", "GroupNorm", "HardSwish", "HuberLoss"),
    *("L2Normalize", "LayerNorm", "Linear", "Mish", "RMSNorm", "RotaryEmbedding", "SiLU", "SmoothL1Loss"),
    "SqueezeExcitation",
)
_KEY = "surgery.plugin"  # in a function's metadata


class Plugin(NamedTuple):
    """The vendor's op for one kind of block."""

    op: str  # as `domain::Type`
    attributes: Mapping[str, Attribute] | None = None  # in place of the block's own, which "$name" refers to


class VendorOp(NamedTuple):
    """How one node is written."""

    block: str
    op: str
    inputs: Sequence[int | None]  # for each of the op's inputs, the node's; None where it is omitted
    attributes: Mapping[str, Attribute]

    def as_metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(self._asdict(), default=lambda number: number.tolist())}


def stated_by(function: ir.Function) -> VendorOp | None:
    """The vendor's op that a rule made this function for."""
    text = function.metadata_props.get(_KEY) if function.domain == DOMAIN else None
    try:
        return None if text is None else VendorOp(**json.loads(text))
    except (ValueError, TypeError):  # the function came with the file, which may say anything
        return None


def attributes_for(plugin: Plugin, block: str, own: Mapping[str, Attribute]) -> dict[str, Attribute]:
    """The attributes of the vendor's op, for a block that has these of its own."""

    def resolved(value: Attribute) -> Attribute:
        if not isinstance(value, str) or not value.startswith("$"):
            return value
        if value[1:] not in own:
            reason = (
                f"the plugin {plugin.op} asks for {value}, and this {block} has {', '.join(own) or 'no attributes'}"
            )
            raise RefusalError(sentences(reason, did_you_mean(value[1:], own, "(${})".format)))
        return own[value[1:]]

    return dict(own) if plugin.attributes is None else {k: resolved(v) for k, v in plugin.attributes.items()}


def plain_name(block: str) -> str:
    """The same for `SqueezeExcitation`, `squeeze-excitation` and `squeeze_excitation`."""
    return re.sub(r"[-_ ]", "", block).casefold()


def block_name(function: str) -> str:
    """A function's name without the endings that tell its variants apart, or a built-in block from an op."""
    name = re.sub(r"(_\d+|_fp16)+\Z", "", function)
    return name.removesuffix("Block") if name.removesuffix("Block") in BUILT_IN_BLOCKS else name
