"""The modules that nodes came from, as exporters record them."""

import re
from collections.abc import Iterable

import onnx_ir as ir

Scope = tuple[str, ...]


def scope_of(node: ir.Node) -> Scope | None:
    """The modules that a node came from, by the conventions of PyTorch's two exporters and of TensorFlow's."""
    if listed := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        paths = re.findall(r"'([^']*)'", listed)[:-1]
        inner = [path.removeprefix(f"{outer}.") for outer, path in zip(["", *paths], paths, strict=False)]
        return tuple(filter(None, inner))
    return tuple(filter(None, node.name.split("/")[:-1])) if node.name and "/" in node.name else None


def scopes_by_tensor(nodes: Iterable[ir.Node]) -> dict[str, Scope]:
    """Each node's scope by its first output's name, which a fused node keeps, and so stays in its layer."""
    return {node.outputs[0].name or "": scope for node in nodes if node.outputs and (scope := scope_of(node))}


def layer_name(scope: Scope) -> str:
    """The path down to the first numbered module, such as `model/layers.3`, or else to the second module."""
    numbered = (depth for depth, name in enumerate(scope, 1) if re.search(r"(^|[._])\d+$", name))
    return "/".join(scope[: next(numbered, 2)])
