"""Parse a model and build its engine with the installed TensorRT. All of this runs in the worker process."""

import importlib
import importlib.util
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from surgery.graph.schema import standard_ops
from surgery.targets import cuda
from surgery.targets.compiler import Built, Profile, Refusal
from surgery.targets.runtimes import TensorRt

PRODUCTS = {"tensorrt": "TensorRT", "tensorrt_rtx": "TensorRT for RTX"}  # by module, the preferred one first
_LACKS = {"tensorrt_rtx": frozenset({"DeformConv", "NonMaxSuppression", "NonZero", "RoiAlign"})}
_CLUTTER = re.compile(
    r"\[checkMacros.*|Invalid Node - \S+|\[?\w+\.(cpp|hpp|h)[:\w]*:\d+(: \w+\]|\]|:)?|\s*In \S+ at /[^\s)]*"
    r"|\w+::\w+: |Assertion failed: |Error Code \d+: |\(See http\S+ .*",
    re.DOTALL,
)
_PARSED_OUTPUT = re.compile(r'While parsing node number \d+ \[\S+ -> "(.*)"\]')
_LAYERS = re.compile(r"ONNX Layer: ([^\]]+)\]|ForeignNode\[([^\]]+)\]|Error \(([^\s:()]+): ")
_NO_KERNEL = re.compile(r"(\S+?)(_\d+)? has no runners that implement it")
_LONGEST_REASON = 300
_loggers: dict[str, Any] = {}


class _Parsed:
    """A model as the parser has read it."""

    def __init__(self, model: Path) -> None:
        self.has_gpu = cuda.has_device()
        self.module = _module(self.has_gpu)
        self.trt = trt = importlib.import_module(self.module)
        logger = _logger(trt)
        self.errors: list[str] = logger.errors
        trt.init_libnvinfer_plugins(logger, "")
        self.builder = trt.Builder(logger)
        self.network = self.builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        self._parser = trt.OnnxParser(self.network, logger)  # it owns the weights, so it must outlive the build
        self.refusals: list[Refusal] = []
        if not self._parser.parse_from_file(str(model)):
            self.refusals = _parser_refusals(self._parser, self.errors) or _builder_refusals(self.errors)


def parse(model: Path) -> list[Refusal]:
    """What the parser alone refuses."""
    return _Parsed(model).refusals


def build(model: Path, engine: Path, profile: Profile, feeds: Sequence[Mapping[str, Any]]) -> Built:
    """Write the engine of a model, or return why TensorRT refuses to."""
    parsed = _Parsed(model)
    trt, builder, network = parsed.trt, parsed.builder, parsed.network
    by = f"{PRODUCTS[parsed.module]} {trt.__version__}"
    lacks = _LACKS.get(parsed.module, frozenset())
    if parsed.refusals:
        return Built(by, parsed.refusals, lacks=lacks)
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round float32 products to 10 bits
    config.add_optimization_profile(_optimisation_profile(builder, network, profile, feeds))
    serialised = builder.build_serialized_network(network, config)
    if serialised is None:
        return Built(by, _builder_refusals(parsed.errors), lacks=lacks)
    engine.write_bytes(serialised)
    return Built(by, runtime=TensorRt(engine, parsed.module) if parsed.has_gpu else None)


def _module(has_gpu: bool) -> str:
    usable = PRODUCTS if has_gpu else ["tensorrt_rtx"]
    for module in usable:
        if importlib.util.find_spec(module):
            return module
    raise RuntimeError("TensorRT builds only on a GPU, and there is none here. TensorRT for RTX builds without one")


def _logger(trt: Any) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message)

    # TensorRT keeps the first logger that it is given for the life of the process.
    logger = _loggers.setdefault(trt.__name__, Logger())
    logger.errors.clear()
    return logger


def _optimisation_profile(builder: Any, network: Any, profile: Profile, feeds: Sequence[Mapping[str, Any]]) -> Any:
    made = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor and feeds:  # its values decide sizes, so it is they that need a range
            values = np.array([np.ravel(feed[tensor.name]) for feed in feeds], np.int64)
            made.set_shape_input(tensor.name, values.min(0).tolist(), values[0].tolist(), values.max(0).tolist())
        elif tensor.name in profile:
            made.set_shape(tensor.name, *map(tuple, profile[tensor.name]))
    return made


def _parser_refusals(parser: Any, logged: Sequence[str]) -> list[Refusal]:
    """The parser's errors. Only its log tells the place of a node that has no name, or lies in a function."""
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    outputs = [found[1] for line in logged if (found := _PARSED_OUTPUT.search(line))]
    refusals = []
    for index, error in enumerate(errors):
        name = "" if error.local_function_stack() else error.node_name()
        names = (*outputs[index : index + 1], name) if len(outputs) == len(errors) else (name, *outputs[:1])
        lacks_op = error.desc() == "false"  # the text of the assertion that fails then
        reason = f"it has no {error.node_operator()}" if lacks_op else _plain(error.desc())
        if lacks_plugin := "plugin" in reason.lower() and "not found" in reason:
            reason = f"it lacks the plugin for {error.node_operator()}"
        wants_plugin = lacks_plugin and error.node_operator() not in standard_ops()
        refusals.append(Refusal(reason, tuple(filter(None, names)), wants_plugin))
    return refusals


def _builder_refusals(errors: Sequence[str]) -> list[Refusal]:
    """The first error, of which the later ones are consequences."""
    if not errors:
        return [Refusal("it gives no reason")]
    if found := _NO_KERNEL.search(errors[0]):  # a layer is named after its node, perhaps with a number
        name = found[1].removeprefix("node_of_")
        return [Refusal("it has no kernel for it", (name + (found[2] or ""), name))]
    places = ["".join(groups) for groups in _LAYERS.findall(errors[0])]
    names = [name.removeprefix("node_of_") for place in places for name in re.split(r"\.\.\.| \+ ", place)]
    return [Refusal(_plain(errors[0]), tuple(names))]


def _plain(message: str) -> str:
    """The message on one line, without places in TensorRT's source."""
    return " ".join(_CLUTTER.sub("", message).split()).rstrip(".")[:_LONGEST_REASON]
