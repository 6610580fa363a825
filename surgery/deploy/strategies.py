"""What approving everything would leave under each strategy."""

from surgery import graph
from surgery.history.options import STRATEGIES
from surgery.history.snapshot import Snapshot
from surgery.rules.recognise.op_kinds import is_group


def compare_strategies(snapshot: Snapshot) -> dict[str, dict[str, int]]:
    found = {}
    for strategy in STRATEGIES:
        trial = snapshot.transaction()
        trial.set_options(strategy=strategy)
        trial.approve_all()
        model = trial.session.workspace.model
        calls = [node.op_type for node in graph.all_nodes(model.graph) if node.domain == graph.DOMAIN]
        groups = sum(map(is_group, calls))
        found[strategy] = {"ops": graph.count_ops(model), "functions": len(model.functions), "groups": groups}
    return found
