"""The commands. Each loads the library only when it runs, so that `--help` is instant."""

from __future__ import annotations

import gc
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import surgery as library
from surgery.cli import summaries
from surgery.cli.flags import input_flags, model_flags, names, parity_flags
from surgery.cli.terminal import Progress, progress_bar, say
from surgery.errors import SurgeryError
from surgery.text import choose

if TYPE_CHECKING:
    from surgery import Editor, Report

_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(library.__version__, prog_name="surgery")
def surgery() -> None:
    """See, fuse and check ONNX models.

    Exit status: 0 pass (or nothing to check), 1 parity failed, 2 bad usage or input, 3 inconclusive.
    """
    gc.set_threshold(200_000)  # a graph is very many small objects that all stay, so frequent sweeps only cost time


@surgery.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[MODEL] [JUPYTER OPTIONS]")
def lab(arguments: Sequence[str]) -> int:
    """Open the workbench in JupyterLab, on MODEL or the built-in sample."""
    from surgery.ui.lab import launch

    if arguments and not arguments[0].startswith("-"):
        return launch(Path(arguments[0]).expanduser(), arguments[1:])
    return launch(None, arguments)


@surgery.command()
@click.argument("model")
@_JSON
@input_flags
def info(model: str, as_json: bool, **options: Any) -> int:
    """Show MODEL's inputs, outputs, ops, parameters, FLOPs, memory and problems."""
    with progress_bar("Reading the model"):
        summary = library.open(model, **options).summary()
        text = json.dumps(summary.to_dict(), indent=2) if as_json else str(summary)
    say(text)
    return 0


@surgery.command()
@click.argument("model")
@model_flags
@_JSON
def scan(model: str, as_json: bool, **options: Any) -> int:
    """List the rewrites that MODEL offers, and the near misses."""
    with progress_bar("Scanning the model"):
        editor = library.open(model, **_given(options))
        found = summaries.findings(editor)
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        summaries.print_findings(editor)
    summaries.print_rule_errors(editor)
    return 0


@surgery.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="OUT", help="The .onnx file to write.")
@click.option("--only", multiple=True, metavar="RULE,..", help="Approve these rules alone.")
@click.option("--skip", multiple=True, metavar="RULE,..", help="Approve all rules but these.")
@click.option("--accept", multiple=True, metavar="RULE,..", help="Also approve these rules, which change results.")
@model_flags
@click.option("--inline", is_flag=True, help="Expand the functions that fused blocks became.")
@click.option("--recipe", metavar="FILE", help="Replay these decisions, in place of approving everything.")
@click.option("--tune", is_flag=True, help="Measure the alternatives, and keep the fastest that passes parity.")
@click.option("--tune-budget", type=float, default=60, metavar="SECONDS", help="Time for --tune; 60 by default.")
@click.option("--ncnn-files", is_flag=True, help="With --target ncnn, also write the .param and .bin files.")
@click.option("--engine", is_flag=True, help="With --target tensorrt, also write the .engine file.")
@click.option("--no-parity", is_flag=True, help="Write the model without checking it.")
@click.option("--force", is_flag=True, help="Write the model even if parity fails.")
@input_flags
@parity_flags
def fuse(
    model: str,
    output: str,
    only: Sequence[str],
    skip: Sequence[str],
    accept: Sequence[str],
    inline: bool,
    recipe: str | None,
    tune: bool,
    tune_budget: float,
    ncnn_files: bool,
    engine: bool,
    no_parity: bool,
    force: bool,
    tolerance: float | None,
    seed: int,
    **options: Any,
) -> int:
    """Approve every exact rewrite of MODEL, and export it with a parity report and a recipe."""
    with progress_bar("Reading the model") as progress:
        editor = library.open(model, **_given(options))
        from surgery.deploy.export import check_destination
        from surgery.editor import store_of

        check_destination(store_of(editor).original, output)
        rules = _chosen_rules(editor, names(only), names(skip))
        accepted = [choose("rule", name, editor.rules) for name in names(accept)]
        if recipe is not None:
            progress(0, None, "Replaying the recipe")
            _replay(editor, recipe, options)
            _warn_of_other_shapes(editor, options["shapes"])
        _fix_shapes(editor)
        if (recipe is None or only or skip) and not tune:
            _approve(editor, rules, progress)
        _accept(editor, accepted, rules if recipe is None and not tune else [], progress)
        tuning = editor.tune(budget=tune_budget, rules=rules, progress=progress) if tune else None
        report = editor.export(
            output,
            inline,
            force,
            parity=not no_parity,
            tolerance=tolerance,
            seed=seed,
            progress=progress,
            ncnn_files=ncnn_files,
            engine=engine,
        )
    summaries.print_steps(editor, report)
    if recipe is not None and (only or skip):
        summaries.print_held_back(editor, rules)
    if tuning is not None:
        say(f"{tuning}\n")
    summaries.print_rule_errors(editor)
    summaries.print_report(report)
    return _status(report)


@surgery.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="OUT", help="The .onnx file to write.")
@click.option(
    "--scheme",
    default="auto",
    metavar="S",
    help="auto (default), int8, int8-dynamic, int8-weights, int8-blocks or int4-blocks.",
)
@click.option("--budget", type=float, default=0.02, metavar="LOSS", help="The largest mean loss; 0.02 by default.")
@click.option("--no-budget", is_flag=True, help="Quantise every layer, whatever the loss.")
@click.option("--metric", metavar="M", help="error (default), top1, cosine or kl.")
@click.option("--keep", multiple=True, metavar="NODE,..", help="Leave these nodes in float32.")
@click.option("--time-limit", type=float, default=600, metavar="SECONDS", help="For the search; 600 by default.")
@click.option("--no-fuse", is_flag=True, help="Do not approve the exact rewrites first.")
@model_flags
@click.option("--inline", is_flag=True, help="Expand the functions that fused blocks became.")
@click.option("--no-parity", is_flag=True, help="Write the model without checking it.")
@click.option("--force", is_flag=True, help="Write the model even if parity fails.")
@_JSON
@input_flags
def quantize(
    model: str,
    output: str,
    scheme: str,
    budget: float,
    no_budget: bool,
    metric: str | None,
    keep: Sequence[str],
    time_limit: float,
    no_fuse: bool,
    inline: bool,
    no_parity: bool,
    force: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Fuse MODEL, quantise it as far as the budget allows, and export it with a parity report and a recipe."""
    with progress_bar("Reading the model") as progress:
        editor = library.open(model, **_given(options))
        from surgery.deploy.export import check_destination
        from surgery.editor import store_of

        check_destination(store_of(editor).original, output)
        _fix_shapes(editor)
        if not no_fuse:
            _approve(editor, _chosen_rules(editor, (), ()), progress)
        limit = None if no_budget else budget
        step = editor.quantize(scheme, limit, metric, names(keep), time_limit=time_limit, progress=progress)
        report = editor.export(output, inline, force, parity=not no_parity, progress=progress)
    if as_json:
        click.echo(json.dumps(step.to_dict() | {"verdict": report.verdict, "written": report.written}, indent=2))
    else:
        say(f"{step!r}\n")
        summaries.print_report(report)
    summaries.print_rule_errors(editor)
    return _status(report)


@surgery.command()
@click.argument("a")
@click.argument("b")
@click.option("--lossy", is_flag=True, help="For a quantised or float16 B: its loss, and the layers that cause it.")
@_JSON
@input_flags
@parity_flags
def compare(a: str, b: str, as_json: bool, **options: Any) -> int:
    """Check that model B computes what model A does, and name the first place where it does not."""
    with progress_bar("Reading the models") as progress:
        report = library.compare(a, b, progress=progress, **options)
    if options["lossy"]:
        if as_json:
            click.echo(json.dumps(report.to_dict(), indent=2))
        else:
            say(repr(report))
        return 0
    if as_json:
        click.echo(report.to_json(), nl=False)
    else:
        summaries.print_report(report)
    return _status(report)


@surgery.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL [MODEL ..]")
@click.option(
    "--threads", type=click.IntRange(min=1), default=1, metavar="N", help="Threads for each run; 1 by default."
)
@click.option("--target", default="onnxruntime", metavar="T", help="onnxruntime (default), openvino or ncnn.")
@click.option("--seconds", type=float, default=3, metavar="S", help="How long to measure; 3 by default.")
@click.option("--optimize/--no-optimize", default=True, help="ONNX Runtime's own graph optimisation; on by default.")
@_JSON
@input_flags
def bench(models: Sequence[str], as_json: bool, **options: Any) -> int:
    """Time models in turns, and give each as a ratio to the first."""
    with progress_bar("Reading the models") as progress:
        timings = library.bench(*models, progress=progress, **options)
    if as_json:
        click.echo(timings.to_json().rstrip("\n"))
    else:
        say(str(timings))
    return 0


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _chosen_rules(editor: Editor, only: Sequence[str], skip: Sequence[str]) -> list[str]:
    for name in (*only, *skip):
        choose("rule", name, editor.rules)
    if both := sorted({*only} & {*skip}):
        raise SurgeryError(f"{both[0]} is in both --only and --skip. Take it out of one.")
    from surgery.editor import store_of
    from surgery.history.approve_all import why_not_approved

    exact = [rule.name for rule in store_of(editor).snapshot().options.exact_rules(None)]
    for name in dict.fromkeys(only):
        if name not in exact:
            say(f"Warning: {why_not_approved(name)} --accept approves them all.", colour="yellow", error=True)
    return [name for name in only or exact if name in exact and name not in skip]


def _replay(editor: Editor, recipe: str, options: dict[str, Any]) -> None:
    """A recipe brings its own options, and a flag overrides them."""
    editor.replay(recipe)
    for name in ("opset", "target", "strategy"):
        if options[name] not in (None, getattr(editor, name)):
            dropped = getattr(editor, f"set_{name}")(options[name])
            if dropped:
                lost = ", ".join(step.id for step in dropped)
                raise SurgeryError(f"With --{name} {options[name]}, these steps no longer apply: {lost}. Leave it out.")


def _warn_of_other_shapes(editor: Editor, given: Mapping[str, Any] | None) -> None:
    for name, shape in (editor.shapes or {}).items():
        if given and given.get(name, shape) != shape:
            way_out = "For other sizes, change the recipe's set_shape, or leave the recipe out."
            say(f"Warning: the recipe's sizes make {name!r} {shape}. {way_out}", colour="yellow", error=True)


def _fix_shapes(editor: Editor) -> None:
    """For a target that takes fixed shapes only, make each input's one given shape its own."""
    from surgery.deploy.fixed_shapes import shapes_to_fix
    from surgery.editor import store_of

    if shapes := shapes_to_fix(store_of(editor).snapshot()):
        editor.set_shape(shapes)


def _approve(editor: Editor, rules: Sequence[str], progress: Progress) -> None:
    progress(0, None, "Looking for rewrites")
    editor.approve_all(rules, progress=lambda step: progress(0, None, f"Rewriting: {step.title}"))


def _accept(editor: Editor, accepted: Sequence[str], exact: Sequence[str], progress: Progress) -> None:
    """Approve each proposal of rules that change results, and then the exact ones that this has brought up."""
    made = set()
    for wanted in [each for each in (editor.proposals if accepted else ()) if each.rule in accepted]:
        if any(each.id == wanted.id for each in editor.proposals):  # else an earlier one has taken its place
            progress(0, None, f"Rewriting: {wanted.title}")
            made.add(editor.approve(wanted.id).rule)
    for name in (name for name in accepted if name not in made):
        say(f"Warning: {name} has no proposal to accept.", colour="yellow", error=True)
    if made and exact:
        _approve(editor, exact, progress)


def _status(report: Report) -> int:
    return _STATUS[report.verdict] if report.checked else 0
