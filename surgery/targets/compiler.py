"""A target that compiles a model ahead of time, which may work where running it does not."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from surgery.targets.target import Target

if TYPE_CHECKING:
    import onnx_ir as ir

    from surgery.targets.runtimes import Runtime

Profile = Mapping[str, Sequence[Sequence[int]]]  # for each input, its min, opt and max shape


class Refusal(NamedTuple):
    """An error of the compiler's, with the names that it gives for the place: of nodes, or of their outputs."""

    reason: str
    names: tuple[str, ...] = ()
    wants_plugin: bool = False  # for an op that is not standard, which the user's own library may supply


@dataclass(frozen=True)
class Built:
    by: str  # the product and its version
    refusals: Sequence[Refusal] = ()  # empty if the engine was written
    runtime: Runtime | None = None  # None where this machine cannot run the engine
    lacks: frozenset[str] = frozenset()  # ops that the target has, but not the product that stood in for it


@dataclass(frozen=True, kw_only=True)
class CompiledTarget(Target):
    """A target whose exports are built into an engine. Any one of its `packages` is enough for that."""

    # Called in the worker, with the model's file, the engine's file to write, the profile and the feeds.
    build: Callable[[Path, Path, Profile, Sequence[Mapping[str, Any]]], Built]
    command: Callable[[ir.Model, str, Profile], str]  # builds the model in the named file, in a shell

    @property
    def missing(self) -> str | None:
        return None if any(map(importlib.util.find_spec, self.packages)) else self.install
