"""One run of the original."""

from dataclasses import dataclass

from surgery.run.inputs.samples import Draw
from surgery.run.inputs.stream import Entry
from surgery.run.runner import Feed, Result


@dataclass(frozen=True, eq=False)
class Trial:
    """One feed, and what the original made of it."""

    source: str
    feed: Feed
    outputs: Result
    draw: Draw | None = None  # what a generated feed was made from
    entry: Entry | None = None  # where a feed of the user's came from
