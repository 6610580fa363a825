"""The editor's lists, with the columns that a notebook shows for each."""

from surgery.history.proposal import Proposal
from surgery.rewrite import NearMiss
from surgery.rewrite.step import Step
from surgery.tables import Listing
from surgery.targets.target import Obstacle
from surgery.text import sentences


def _results(exact: bool) -> str:
    return "kept" if exact else "changed"


class Proposals(Listing[Proposal]):
    header = ("Id", "Rewrite", "Detail", "Results", "Effect")
    nothing = "No proposals."

    def row(self, item: Proposal) -> list[str]:
        held = f"Held back by the rejection of {' and '.join(item.held_back_by)}." if item.held_back_by else ""
        return [item.id, item.title, item.detail, _results(item.exact), sentences(item.becomes, held)]


class Steps(Listing[Step]):
    header = ("Id", "Step", "Detail", "Results")
    nothing = "No steps."

    def row(self, item: Step) -> list[str]:
        return [item.id, item.title, item.detail, _results(item.exact)]


class NearMisses(Listing[NearMiss]):
    header = ("Rule", "At", "Reason")
    nothing = "No near misses."

    def row(self, item: NearMiss) -> list[str]:
        return [item.rule, item.culprit, item.reason]


class Obstacles(Listing[Obstacle]):
    header = ("Node", "Op", "Kind", "Reason", "Way out")
    nothing = "No obstacles."

    def row(self, item: Obstacle) -> list[str]:
        return [item.node, item.op, "blocks" if item.blocking else "warning", item.reason, item.remedy]
