"""Decide, for each number that may be an old size, whether it follows the new one: by evidence, or as the user says."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph.write import NodeWriter
from surgery.text import counted, listing

_TYPED = "surgery.typed"  # a key of a node's `meta`: its numbers were given in a hand edit
_MOST_SHOWN = 8


def mark_as_typed(node: ir.Node) -> None:
    node.meta[_TYPED] = True


def is_typed(node: ir.Node) -> bool:
    """Whether the user gave this node's numbers, so that no exporter can have baked them in."""
    return bool(node.meta.get(_TYPED))


class Certainty(Enum):
    SURE = auto()  # acted on without a word
    LIKELY = auto()  # acted on, and named in the step
    UNKNOWN = auto()  # the user has to choose


@dataclass(frozen=True)
class Suspect:
    """A number in a node that may have been worked out from an old size."""

    what: str  # a clause about the node, such as "divides by 128"
    mend: Callable[[NodeWriter], None] | None  # makes it follow the new size, if we know how
    certainty: Certainty = Certainty.UNKNOWN
    follows: bool = False  # where nobody chooses


class FollowError(SurgeryError):
    """An edit that `follow` would let through. `questions` has the nodes to answer for."""

    questions: Mapping[ir.Node, list[Suspect]]


class UndecidedError(FollowError):
    """`defaults` has an answer for each node in question, for a recipe that holds none."""

    def __init__(self, questions: Mapping[ir.Node, list[Suspect]]) -> None:
        self.questions = questions
        self.defaults = {node.name or "": all(each.follows for each in found) for node, found in questions.items()}
        lines = [
            f"{node.op_type} {node.name!r} {' and '.join(dict.fromkeys(each.what for each in found))}"
            + ("" if all(each.mend for each in found) else " (this can only be kept, or edited by hand)")
            for node, found in questions.items()
        ]
        if len(lines) > _MOST_SHOWN:
            lines[_MOST_SHOWN:] = [f"and {len(lines) - _MOST_SHOWN} more"]
        super().__init__(
            f"In {counted(len(questions), 'node')}, a number may be the old size or may be meant to stay:\n  "
            + "\n  ".join(lines)
            + "\nPass follow=True to follow the new size, follow=False to keep the numbers, "
            f"or choose for each node, as in follow={{{next(iter(self.defaults))!r}: True}}."
        )


class Choices:
    def __init__(self, follow: bool | Mapping[str, bool] | None) -> None:
        """`follow` answers every question alike, or decides for nodes by their names."""
        self._by_node = follow if isinstance(follow, Mapping) else {}
        self._for_all = follow if isinstance(follow, bool) else None
        self._questions: dict[ir.Node, list[Suspect]] = {}
        self._made: dict[tuple[str, bool], None] = {}

    def follows(self, node: ir.Node, suspect: Suspect) -> bool:
        """Whether to mend a suspect of `node`, or of the function that it calls."""
        if suspect.certainty is Certainty.SURE:
            return suspect.follows
        unknown = suspect.certainty is Certainty.UNKNOWN
        if (answer := self._by_node.get(node.name or "", self._for_all if unknown else None)) is None:
            answer = suspect.follows
            if unknown:
                self._questions.setdefault(node, []).append(suspect)
        if answer and suspect.mend is None:
            error = FollowError(
                f"{node.op_type} {node.name!r} is in the way: it {suspect.what}, and how that should follow the new "
                f"size is not known. Replace that node, or keep it with follow={{{node.name!r}: False}}."
            )
            error.questions = {node: [suspect]}
            raise error
        self._made[node.name or "", answer] = None
        return answer

    def raise_questions(self) -> None:
        if self._questions:
            raise UndecidedError(self._questions)

    def summary(self) -> list[str]:
        """What was decided without being sure, as clauses."""
        follow, stay = ([name for name, answer in self._made if answer is wanted] for wanted in (True, False))
        clauses = (("following the new size", follow), ("keeping its numbers", stay))
        return [f"{text}: {listing(names, 4)}" for text, names in clauses if names]
