"""What a report says about the tokens that two decoders generate."""

from typing import Any

from surgery.parity.evidence import capitalised, figure
from surgery.parity.generation import TokenCheck
from surgery.parity.report.contents import Section
from surgery.run.measure import Array
from surgery.text import counted


def generation_section(found: TokenCheck) -> Section:
    equal = found.before == found.after
    limit = "" if found.limit is None else f" (limit {figure(found.limit)})"
    padded = ", padded on the left" if any(found.padding) else ""
    text = (
        f"{capitalised(found.clause)}. The logits differ by {figure(found.error)}{limit}. Each model continued "
        f"{counted(len(found.before), 'prompt')}{padded}, from an empty cache and then from its own."
    )
    if found.parting is not None:
        text += f" Both go on from the original's tokens, and {equal.sum()} of {equal.size} choices agree."
    rows = [
        [str(row), str(padding), _ids(before), "the same" if same.all() else _ids(after)]
        for row, (padding, before, after, same) in enumerate(
            zip(found.padding, found.before, found.after, equal, strict=True)
        )
    ]
    data: dict[str, Any] = {
        "tokens_agree": found.parting is None,
        "first_parting": found.parting and found.parting._asdict(),
        "before": found.before.tolist(),
        "after": found.after.tolist(),
        "padding": found.padding,
        "error": found.error,
        "limit": found.limit,
    }
    columns = ("Row", "Padding", "The original's tokens", "The edited model's")
    verdict = None if found.verdict == "inconclusive" else found.verdict  # the outputs say why they cannot tell
    return Section("Generation", text, verdict, columns, rows, data=data)


def _ids(tokens: Array) -> str:
    return " ".join(map(str, tokens))
