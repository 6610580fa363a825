"""Put a second model after the first."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import merged_shape, shown, stated_shape
from surgery.edits.building.arguments import LINKS, MODEL
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.graph.facts import STORED_NAME
from surgery.graph.names import unused
from surgery.graph.write import give_up_name, hand_over, names_in
from surgery.rewrite.stage import Stage
from surgery.text import counted, did_you_mean, listing, sentences

Links = Mapping[str, str | Sequence[str]]


@edit("Join", since=2, model=MODEL, links=LINKS.or_none())
def join(draft: Draft, model: Array, links: Links | None = None) -> None:
    given = graph.load(model.tobytes())
    second = graph.convert_opset(given, graph.opset_of(draft.model))
    sources = _by_name(draft, second) if links is None else _linked(draft, second, links)
    for port, source in sources.items():
        _check_fit(source, port)
    inputs, outputs, ops = list(second.graph.inputs), list(second.graph.outputs), graph.count_ops(second)
    _take_header(draft.model, second)
    if links is not None:
        _keep_sizes_apart(draft, [port for port in inputs if port not in sources], sources)
    kept = [value for value in draft.graph.outputs if value not in sources.values()]
    former = _keep_names_apart(draft, second, sources, kept)
    _move(draft, second, sources)
    made = [sources.get(value, value) for value in outputs]
    draft.graph.outputs.clear()
    draft.graph.outputs.extend(dict.fromkeys([*kept, *made]))
    graph.infer(draft.model)
    for value in outputs:
        if value not in sources:
            draft.declare_output(value)
    reads = tuple(sources.get(port, port).name or "" for port in inputs)
    draft.stage = Stage(False, reads, tuple(value.name or "" for value in made), given, former)
    linked = listing(former.get(name := source.name or "", name) for source in dict.fromkeys(sources.values()))
    ports = (listing(value.name for value in side) for side in (draft.graph.inputs, draft.graph.outputs))
    draft.subject = made[0].name or ""
    draft.detail = "{} after {}; the model goes from {} to {}".format(counted(ops, "op"), linked, *ports)


def _by_name(draft: Draft, second: ir.Model) -> dict[ir.Value, ir.Value]:
    """For each input of the second model, the output or input of the first that has its name."""
    ours = {value.name: value for value in (*draft.graph.inputs, *draft.graph.outputs)}
    sources = {port: ours[port.name] for port in second.graph.inputs if port.name in ours}
    if any(source.is_graph_output() for source in sources.values()):
        return sources
    required = [port for port in second.graph.inputs if not port.is_initializer()]
    if len(required) == len(draft.graph.outputs) == 1:
        return {required[0]: draft.graph.outputs[0]}
    raise SurgeryError(
        f"The first model gives {listing(value.name for value in draft.graph.outputs)} and the second takes "
        f"{listing(port.name for port in required) or 'nothing'}, so say what feeds what: links={{output: input}}."
    )


def _linked(draft: Draft, second: ir.Model, links: Links) -> dict[ir.Value, ir.Value]:
    theirs, sources = {port.name or "": port for port in second.graph.inputs}, dict[ir.Value, ir.Value]()
    for name, targets in links.items():
        if name not in draft.values:
            outputs = listing(value.name for value in draft.graph.outputs)
            hint = "Links go from the first model to the second." if name in theirs else ""
            raise SurgeryError(sentences(f"The first model has no tensor {name!r}: its outputs are {outputs}.", hint))
        for target in [targets] if isinstance(targets, str) else targets:
            if target not in theirs:
                missing = f"The second model has no input {target!r}: its inputs are {listing(theirs)}."
                raise SurgeryError(sentences(missing, did_you_mean(target, theirs)))
            if theirs[target] in sources:
                raise SurgeryError(f"Two tensors are linked to {target!r}, so leave one of them out.")
            sources[theirs[target]] = draft.outer_tensor(name)
    return sources


def _check_fit(source: ir.Value, port: ir.Value) -> None:
    have, want = merged_shape(source), merged_shape(port)
    pairs = zip(have or (), want or (), strict=False)
    sizes_differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    if source.type is not None and port.type is not None and source.type != port.type:
        way_out = "give one of them the other's type with `set_type`"
    elif sizes_differ or (have is not None and want is not None and len(have) != len(want)):
        way_out = "link other tensors, or make them fit with `preprocess` or `set_shape`"
    else:
        return
    raise SurgeryError(
        f"{source.name!r} is {_described(source)} and cannot feed {port.name!r}, which takes {_described(port)}: "
        f"{way_out}."
    )


def _described(value: ir.Value) -> str:
    if isinstance(value.type, ir.TensorType):
        return f"{value.type.dtype.numpy().name} {shown(merged_shape(value))}"
    return str(value.type)


def _take_header(first: ir.Model, second: ir.Model) -> None:
    """Take over the second model's domains, functions and metadata."""
    for domain, version in second.opset_imports.items():
        if (ours := first.opset_imports.setdefault(domain, version)) != version:
            raise SurgeryError(
                f"The models use the versions {ours} and {version} of the ops in {domain!r}, which cannot be "
                "converted, so export one of them again."
            )
    _rename_clashing_functions(first, second)
    for key, function in second.functions.items():
        first.functions.setdefault(key, function)
    for name, text in second.metadata_props.items():
        first.metadata_props.setdefault(name, text)
    first.ir_version = max(first.ir_version, second.ir_version)


def _rename_clashing_functions(first: ir.Model, second: ir.Model) -> None:
    def clashes(function: ir.Function) -> bool:
        ours = first.functions.get(function.identifier())
        return ours is not None and ir.serde.serialize_function(ours) != ir.serde.serialize_function(function)

    # Renaming one changes the bodies that call it, which may then clash too.
    while (function := next(filter(clashes, second.functions.values()), None)) is not None:
        key = function.identifier()
        function.name = unused(function.name, {name for _, name, _ in (*first.functions, *second.functions)})
        second.functions[function.identifier()] = second.functions.pop(key)
        for body in (second.graph, *(each.graph for each in second.functions.values())):
            for node in graph.all_nodes(body):
                if node.op_identifier() == key:
                    node.op_type = function.name


def _keep_sizes_apart(draft: Draft, ports: Sequence[ir.Value], sources: Mapping[ir.Value, ir.Value]) -> None:
    """Inputs' sizes of one name count as equal, which across the two models only a link shows."""
    ours = {dim for value in draft.graph.inputs for dim in merged_shape(value) or () if isinstance(dim, str)}
    names: dict[object, int | str | None] = {}
    for port, source in sources.items():
        pairs = zip(merged_shape(port) or (), merged_shape(source) or (), strict=False)
        names |= {dim: size for dim, size in pairs if isinstance(dim, str) and size in ours}
    for port in ports:
        if isinstance(port.type, ir.TensorType) and (shape := stated_shape(graph.declared(port))) is not None:
            renamed = [names.get(dim, unused(dim, ours)) if isinstance(dim, str) else dim for dim in shape]
            graph.declare(port, port.type.dtype, renamed)


def _keep_names_apart(
    draft: Draft, second: ir.Model, sources: Mapping[ir.Value, ir.Value], outputs: Sequence[ir.Value]
) -> dict[str, str]:
    """Number the second model's names that the first has too, except that an inner tensor gives way to a port.

    Returns the former names of the first model's tensors that gave way.
    """
    ports, former, theirs = {*draft.graph.inputs, *outputs}, {}, names_in(second.graph)
    ours = set(draft.taken)
    draft.taken |= theirs
    for value in list(graph.all_values(second.graph)):
        value.meta.pop(STORED_NAME, None)
        if value in sources or (name := value.name or "") not in ours:
            continue
        is_port = value.graph is second.graph and (value.is_graph_input() or value.is_graph_output())
        if not is_port or (holder := draft.values.get(name)) in ports:
            graph.rename_value(value, draft.fresh(name))
        elif holder is not None:
            give_up_name(holder, "before", draft.taken)
            former[holder.name or ""] = name
    for node in graph.all_nodes(second.graph):
        if node.name in ours:
            node.name = draft.fresh(node.name or "")
    return former


def _move(draft: Draft, second: ir.Model, sources: Mapping[ir.Value, ir.Value]) -> None:
    body = second.graph
    nodes, inputs, weights = list(body), list(body.inputs), list(body.initializers.values())
    body.outputs.clear()
    body.inputs.clear()
    body.initializers.clear()
    body.remove(nodes)
    draft.graph.inputs.extend(port for port in inputs if port not in sources)
    for weight in weights:
        if weight not in sources:
            draft.graph.initializers.add(weight)
    draft.graph.extend(nodes)
    for port, source in sources.items():
        port.meta.clear()
        hand_over(port, source)
    for node in nodes:
        for value in node.outputs if not node.domain else ():
            if (shape := stated_shape(graph.declared(value))) is not None and value.dtype is not None:
                graph.declare(value, value.dtype, [dim if isinstance(dim, int) else None for dim in shape])
    draft.touched += nodes
