"""Damaged models are opened or refused, never met with a traceback.

A longer run, over the seeds from FIRST to END: `python -m tests.project.test_fuzzing END [FIRST]`.
"""

import contextlib
import faulthandler
import random
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
from google.protobuf.descriptor import FieldDescriptor

import surgery
from tests.project.backend_models import draw
from tests.rules.test_cases import CASES, load

NUMBERS = [-(2**31), -5, -1, 0, 1, 2, 3, 7, 16, 2**31 - 1]
TEXTS = ["", "x", "y", "Add", "If", "Constant", "Reshape", "surgery", "axes", "value", '"<\\\n>', "名"]


def fields_in(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type is not None:
            for inner in value if field.is_repeated else [value]:
                yield from fields_in(inner)


def damage_a_field(proto, rng):
    message, field = rng.choice(list(fields_in(proto)))
    choices = {
        FieldDescriptor.TYPE_STRING: TEXTS,
        FieldDescriptor.TYPE_BYTES: [b"", b"\xff" * 4, bytes(8)],
        FieldDescriptor.TYPE_FLOAT: [0.0, -1.0, float("nan"), float("inf")],
        FieldDescriptor.TYPE_ENUM: [0, 1],
    }.get(field.type, NUMBERS)
    if field.is_repeated:
        items = getattr(message, field.name)
        index, action = rng.randrange(len(items)), rng.randrange(3)
        if action == 0:
            items.append(items[index])
        elif action == 1 or field.message_type is not None:
            del items[index]
        else:
            items[index] = rng.choice(choices)
    elif field.message_type is not None or rng.random() < 0.2:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, rng.choice(choices))


def damaged(seed):
    rng = random.Random(seed)
    proto = load(CASES[rng.choice(sorted(CASES))])
    if seed % 4:
        for _ in range(rng.randint(1, 3)):
            damage_a_field(proto, rng)
        return proto.SerializeToString()
    data = bytearray(proto.SerializeToString())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(data)


def use(seed, folder):
    """Returns whether the model got as far as an export."""
    with contextlib.suppress(surgery.SurgeryError):
        editor = surgery.open(damaged(seed), opset=21 if seed % 5 == 0 else None)
        draw(editor)
        editor.approve_all()
        return editor.export(Path(folder, "out.onnx"), parity=False).written
    return False


@pytest.mark.parametrize("first", [0, 100])
def test_damaged_models(first, tmp_path):
    exported = [use(seed, tmp_path) for seed in range(first, first + 100)]
    assert 10 < sum(exported) < 90


if __name__ == "__main__":
    faults = 0
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(int(sys.argv[2]) if sys.argv[2:] else 0, int(sys.argv[1])):
            faulthandler.dump_traceback_later(30, exit=True)
            try:
                use(number, scratch)
            except Exception as error:
                faults += 1
                ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "surgery" in frame.filename]
                print(number, f"{ours[-1].filename}:{ours[-1].lineno}" if ours else "", repr(error)[:150], flush=True)
    print(f"{faults} tracebacks")
    sys.exit(bool(faults))
