"""Say which rejections hold a proposal back, by trying it on a copy of the model."""

from collections.abc import Collection, Mapping, Sequence

from surgery.history.approval import Approval, offered_edit
from surgery.history.proposal import Proposal
from surgery.history.session import Session
from surgery.rewrite.step import DoesNotApplyError

# A proposal's id, its places that overlap a rejected proposal, and that proposal. All three outlive edits elsewhere.
_Pair = tuple[str, tuple[tuple[str, ...], ...], Proposal]


class HeldBack:
    """Keeps its answers for as long as the two proposals stay as they are."""

    def __init__(self) -> None:
        self._harmful: dict[_Pair, bool] = {}

    def mark(
        self,
        session: Session,
        proposals: Sequence[Proposal],
        rejected: Sequence[Proposal],
        suspects: Mapping[str, Collection[str]],
    ) -> None:
        """Set `held_back_by`. Overlapping proposals are tried, and the pairs of ids in `suspects`."""
        pairs = _pairs(proposals, rejected, suspects) if rejected else []
        self._harmful = {pair: self._harmful[pair] for pair in pairs if pair in self._harmful}
        while untried := [pair for pair in pairs if pair not in self._harmful]:
            self._try(Session.resume(session.checkpoint()), untried)
        holders: dict[str, list[str]] = {}
        for pair in pairs:
            if self._harmful[pair]:
                holders.setdefault(pair[0], []).append(pair[2].id)
        for proposal in (*proposals, *rejected):
            proposal.held_back_by = tuple(holders.get(proposal.id, ()))

    def _try(self, copy: Session, pairs: Sequence[_Pair]) -> None:
        """Settle as many pairs as one copy allows: at least those of one proposal, and at most one a rejection."""
        by_proposal: dict[str, list[_Pair]] = {}
        for pair in pairs:
            by_proposal.setdefault(pair[0], []).append(pair)
        used: set[str] = set()
        for name, own in by_proposal.items():
            rejected = [pair[2].id for pair in own]
            untouched = not used
            if not untouched and any(each in used or offered_edit(copy.scanner, each) is None for each in rejected):
                continue
            try:
                Approval(name).run(copy.scanner)
            except DoesNotApplyError:
                if not untouched:
                    continue
            used.update(rejected)
            self._harmful |= {pair: offered_edit(copy.scanner, pair[2].id) is None for pair in own}


def _pairs(
    proposals: Sequence[Proposal], rejected: Sequence[Proposal], suspects: Mapping[str, Collection[str]]
) -> list[_Pair]:
    by_id = {each.id: each for each in rejected}
    at_node: dict[str, list[Proposal]] = {}
    for each in rejected:
        for node in each.parts[0]:
            at_node.setdefault(node, []).append(each)
    pairs: list[_Pair] = []
    for proposal in proposals:
        nodes = set(proposal.nodes)
        near = {each for node in nodes for each in at_node.get(node, ())}
        # A rejected clean-up is there for as long as one of its places is.
        near = {each for each in near if not any(map(nodes.isdisjoint, each.parts))}
        near.update(by_id[name] for name in suspects.get(proposal.id, ()) if name in by_id)
        for each in sorted(near, key=lambda each: each.id):
            own = set(each.nodes)
            pairs.append((proposal.id, tuple(part for part in proposal.parts if not own.isdisjoint(part)), each))
    return pairs
