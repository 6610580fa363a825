"""What a report says about the decisions that are not steps: options and rejections."""

from collections.abc import Iterator

from surgery import targets
from surgery.history.options import Options
from surgery.history.rows import place_in, profile_text
from surgery.history.snapshot import Snapshot
from surgery.parity.report.contents import Section
from surgery.text import counted


def decision_sections(snapshot: Snapshot) -> Iterator[Section]:
    """One section, unless the options are the defaults and nothing is rejected."""
    options = {name: getattr(snapshot.options, name) for name in ("opset", "target", "strategy")}
    rows = [[name.capitalize(), str(value), ""] for name, value in options.items() if value != getattr(Options, name)]
    if snapshot.shapes:
        rows.append(["Shape profile", profile_text(snapshot.shapes), ""])
    for each in snapshot.rejections.values():
        rows.append(["Left out by tuning" if each.by_tuning else "Rejected", each.title, place_in(each.proposal)])
    if rows:
        rejected = list(snapshot.rejections)
        text = f"{counted(len(rejected), 'proposal')} rejected." if rejected else "No proposal was rejected."
        data = {"options": options | {"target": targets.as_data(snapshot.options.target)}, "rejected": rejected}
        yield Section("Options and rejections", text, None, ("Decision", "What", "Place"), rows, data=data)
