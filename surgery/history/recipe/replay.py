"""Write an Editor's decisions as a recipe, and make a recipe's decisions again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from surgery.edits import HandEdit
from surgery.edits.making import make
from surgery.errors import SurgeryError
from surgery.history.decisions import Approval, Decision, grouped_rule
from surgery.history.options import Options
from surgery.history.proposal import proposal_id
from surgery.history.recipe.document import OPTIONS, Entry, Recipe, Rejection, Source, read
from surgery.history.recipe.names import Finder, LostError, Recorder
from surgery.history.session import Session
from surgery.rewrite import Edit
from surgery.rewrite.step import DoesNotApplyError, Step
from surgery.run.settings import Cancelled, Settings
from surgery.text import choose

if TYPE_CHECKING:
    from surgery.editor import Editor


@dataclass(frozen=True)
class Problem:
    """A step of the recipe that was not made. `kind` is "missing", "ambiguous" or "refused"."""

    number: int
    step: str
    kind: str
    reason: str

    def __str__(self) -> str:
        return f"step {self.number}, {self.step}, is {self.kind}: {self.reason}"


@dataclass(frozen=True)
class Replay:
    steps: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    idle: list[str] = field(default_factory=list)  # clean-ups of "every place" that found none in this model

    def __repr__(self) -> str:
        lines = [f"Replayed {len(self.steps)} step{'s' * (len(self.steps) != 1)}."]
        lines += [f"Nothing was left to do for {', '.join(self.idle)}."] if self.idle else []
        return "\n".join([*lines, *(f"Left out: {problem}" for problem in self.problems)])


def entries_of(decisions: Sequence[Decision]) -> list[Entry]:
    entries: list[Entry] = []
    for decision in decisions:
        entry = Rejection(decision.rejected or "") if decision.step is None else decision.step.action
        assert isinstance(entry, Entry)
        entries.append(entry)
    return entries


def record(editor: Editor) -> dict[str, Any]:
    with editor._lock:
        session = editor._session
        entries = entries_of(session.decisions)
    recorder = Recorder(editor._original, session.base)
    for entry in entries:
        recorder.carry(entry)
    options = {name: getattr(session.options, name) for name in OPTIONS}
    return Recipe(editor.name, options, entries, recorder.places).to_json()


def replay(editor: Editor, source: Source, partial: bool, settings: Settings) -> Replay:
    recipe = read(source)
    with editor._changing():
        old, undone = editor._session, list(editor._undone)
        try:
            editor._session = _start(editor, recipe)
            result = _run(editor, recipe, settings)
            if result.problems and not partial:
                raise SurgeryError(_summary(result.problems, len(recipe.entries)))
        except BaseException:
            editor._session, editor._undone, editor._findings = old, undone, None
            raise
        editor._undone.clear()
        return result


def _start(editor: Editor, recipe: Recipe) -> Session:
    """A session to try the recipe in. An option that the recipe leaves at its default stays as the Editor has it."""
    old = editor._session
    chosen = {name: value for name, value in recipe.options.items() if value != getattr(Options, name)}
    options = replace(old.options, **chosen)
    base = old.base if options.opset == old.options.opset else editor._converted(options.opset)
    session = Session(base, options, old.decisions)
    if session.dropped:
        lost = ", ".join(step.id for step in session.dropped)
        raise SurgeryError(f"With the recipe's options, these steps no longer apply: {lost}. Undo them first.")
    return session


def _run(editor: Editor, recipe: Recipe, settings: Settings) -> Replay:
    session, result = editor._session, Replay()
    earlier = session.steps

    def renamed(name: str) -> str:
        for step in earlier:
            name = step.renames.get(name, name)
        return name

    finder = Finder(editor._original, session.base, recipe.places, renamed)
    for number, entry in enumerate(recipe.entries, 1):
        settings.stop_if_cancelled()
        if settings.progress:
            settings.progress(number - 1, len(recipe.entries), f"Replaying {_title(entry)}")
        try:
            _decide(editor, finder.carry(entry), Settings(cancel=settings.cancel), result)
        except Cancelled:
            raise
        except LostError as lost:
            result.problems.append(Problem(number, _title(entry), lost.kind, f"{lost}."))
        except SurgeryError as error:
            kind = "missing" if isinstance(error, DoesNotApplyError) else "refused"
            result.problems.append(Problem(number, _title(entry), kind, str(error)))
    return result


def _decide(editor: Editor, entry: Entry, settings: Settings, result: Replay) -> None:
    session = editor._session
    if isinstance(entry, HandEdit):
        result.steps.append(make(editor, entry, settings))
        return
    name = _as_offered(session, entry.proposal)
    if isinstance(entry, Rejection):
        root, workspace = name.partition("@")[2], session.workspace
        if root not in workspace.names_ever and grouped_rule(session.scanner, name) is None and root != "*":
            raise DoesNotApplyError(f"this model has no tensor {root!r}.")
        if name not in session.rejected_ids:
            session.decisions.append(Decision(editor._batch, rejected=name))
        return
    choose("rule", name.partition("@")[0], editor.rules)
    try:
        result.steps.append(session.record(Approval(name).run(session.scanner), editor._batch))
    except DoesNotApplyError:
        if grouped_rule(session.scanner, name) is None:
            raise
        result.idle.append(name)
    if name in session.rejected_ids:
        editor._forget_rejection(name)


def _as_offered(session: Session, name: str) -> str:
    """A block with several results is named after the first, which another order of the nodes makes another one."""
    rule, root = session.scanner.rules.get(name.partition("@")[0]), session.workspace.values.get(name.partition("@")[2])
    if rule is None or rule.grouped or root is None or session.offers(name):
        return name
    edits = [found for found in session.scanner.findings(rule) if isinstance(found, Edit) and root in found.replaced]
    return proposal_id(rule, edits[0]) if len(edits) == 1 else name


def _title(entry: Entry) -> str:
    if not isinstance(entry, HandEdit):
        return f"{'approve' if isinstance(entry, Approval) else 'reject'} {entry.proposal}"
    names = [value for value in entry.arguments.values() if isinstance(value, str | list)]
    return f"{entry.name}({', '.join(repr(value)[:80] for value in names[:2])})"


def _summary(problems: Sequence[Problem], total: int) -> str:
    lines = "".join(f"\n  {problem}" for problem in problems)
    return (
        f"The recipe does not fit this model in {len(problems)} of its {total} steps, so nothing was changed:{lines}\n"
        "Remove those steps from the recipe, or call replay(recipe, partial=True) to make the others."
    )
