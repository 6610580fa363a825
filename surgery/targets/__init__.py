"""What each runtime accepts and prefers. A target's code is loaded when it is chosen."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from surgery.errors import SurgeryError
from surgery.targets.own import description
from surgery.text import choose

if TYPE_CHECKING:
    from surgery.targets.target import Target

__all__ = ["NAMES", "Choice", "Given", "as_data", "chosen", "load"]

Choice = str | description.Target  # one of `NAMES`, or the user's own
Given = Choice | os.PathLike[str] | Mapping[str, Any]

NAMES = ("onnx", "onnxruntime", "onnxruntime-cuda", "tensorrt", "openvino", "ncnn")


def chosen(given: Given, own: Iterable[Choice] = ()) -> Choice:
    """The target that the user means: by its name in any case, also one of `own`, or by a TOML file, or as data."""
    if isinstance(given, description.Target | Mapping):
        stated = description.from_data(given) if isinstance(given, Mapping) else given
    elif isinstance(given, os.PathLike):
        stated = description.from_file(given)
    else:
        known: dict[str, Choice] = {str(each).casefold(): each for each in (*NAMES, *own)}
        text = str(given).strip()
        if text.casefold() in known:
            return known[text.casefold()]
        if not text.lower().endswith(".toml") and not os.path.isfile(text):  # noqa: PTH113  (Path's may raise)
            try:
                return known[choose("target", text.casefold(), list(known))]
            except SurgeryError as error:
                raise SurgeryError(f"{error} A target of your own is a .toml file or a surgery.Target.") from None
        stated = description.from_file(text)
    if stated.name.casefold() in NAMES:
        raise SurgeryError(f"{stated.name} is a built-in target. Give your own another name, such as my-{stated.name}.")
    return stated


def as_data(target: Choice) -> str | dict[str, Any]:
    """A target as JSON data, which `chosen` takes back."""
    return target if isinstance(target, str) else description.as_data(target)


def load(name: Choice) -> Target:
    """The target with one of `NAMES`, or the one that the user has described."""
    if not isinstance(name, str):
        from surgery.targets.own.target import target_for

        return target_for(name)
    target: Target = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").TARGET
    return target
