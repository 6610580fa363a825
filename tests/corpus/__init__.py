"""The reference models: how to get them, valid inputs, and a scorer that uses none of the product."""

from pathlib import Path

from tests.corpus.build import FOLDER, RECIPES

NAMES = list(RECIPES)


def path(name: str) -> Path:
    """Return a reference model's file, which `python dev.py corpus` builds."""
    file = FOLDER / f"{name}.onnx"
    if not file.exists():
        raise FileNotFoundError(f"{file} is missing: run `python dev.py corpus`")
    return file
