"""The library's advice names calls and arguments. This puts it in terms of the workbench's controls."""

import re


def _as_label(found: re.Match[str]) -> str:
    return f'"{found[1].replace("_", " ").capitalize()}"'


_INPUTS, _PROFILE = "your own inputs (Parity tab)", "a shape profile (Deploy tab)"
_PHRASES = {
    r"(Pass|Try) (smaller )?shapes= or inputs=( \(--shapes, --inputs\))?": rf"Give {_PROFILE} or {_INPUTS}",
    r"Open the model with inputs= \(--inputs\)": f"Give {_INPUTS}",
    r"with surgery\.pictures\(path, resize=\) \(--resize\)": 'under "Resize"',
    r", with surgery\.pictures\(path, scale=.*?--std\), or build that in with `preprocess`": (
        ' under "Use your own…" (Parity tab), or build that in with "Preprocess"'
    ),
    r"as in size=\(640, 640\) \(--size\)": 'under "Size", as in 640x640',
    r"Give scale=1 / 255 as well \(--scale\), or scale=1": "Give the scale 1/255 as well, or 1",
    r"The `std` of pictures": "The deviation",
    r"The `(scale|mean|size|resize)` of pictures": r"The \1",
    r"Pass a dict from each input's name to its array, file or folder, or an": "Give an",
    r"Pass more inputs": "Give more inputs",
    r"Pass shapes=": f"Give {_PROFILE}",
    r"Pass inputs=": f"Give {_INPUTS}",
    r"\binputs=": _INPUTS,
    r"Use `set_opset` first": "Choose a higher opset in the toolbar first",
    r"`editor\.(proposals|rejected)` lists": "The Proposals tab lists",
    r"`editor\.steps` lists": "The History tab lists",
    r"`editor\.obstacles` lists": "the Deploy tab lists",
    r"See `editor\.proposals` and `editor\.steps`": "See the Proposals and History tabs",
    r"See `editor\.steps`": "See the History tab",
    r"Take it from `editor\.proposals` again": "Select it again",
    r"call replay\(recipe, partial=True\)": 'tick "Go on without the steps that cannot be found"',
    r"export with force=True \(--force\)": 'export and choose "Write it anyway"',
    r"(, use a larger machine), or export with parity=False \(--no-parity\)": ", or use a larger machine",
    r"Try weights_only=True": 'Try "Halve only the stored weights"',
    r"List that node in `keep`": 'Try "Halve only the stored weights"',
    r"A cut needs `inputs`, `outputs` or both": "A cut needs new inputs, new outputs or both",
    r"(to|of) `inputs`": r"\1 the new inputs",
    r"The `\w+` of \w+ must be": "That must be",
    r"as in set_shape\(.*?\)": 'under "Other inputs"',
    r"With budget=None": "With an empty error budget",
    r"Call `quantize` again": "Quantise again",
    r"Call `quantize` first": 'Use "Quantise" in the Deploy tab first',
    r"change it with `requantize`": 'change it under "Review" in the Deploy tab',
    r"call to_fp32\(\) first": "convert it to float32 first",
    r"take them out with set_inputs": 'take them out with "Arrange the inputs"',
    r"it was listed in `keep`": "you asked to keep it",
    r"\btime_limit\b": "time limit",
    r" To measure by it, call requantize\(metric=\.\.\.\)\.": "",
    r"Pass it as metric=": "Take the step back, and quantise again",
    r"Its `layers` lists them|Name one of the step's `layers`": "The quantisation's review lists its layers",
    r'Use "error", or a function of your own|Use a function of your own': "Choose another metric",
    r"`rule_from` takes some nodes and a name, and needs": "A rule takes some nodes and a name, and needs",
    r"Convert it with astype": "Save it in that type",
    r"Call `to_fp16` again": "Convert to float16 again",
    r"in the workbench or with `editor\.approve`": "on their cards",
    r" Use stepwise=True\.": " Each step's own card, in the History tab, shows its error.",
    r"run `surgery bench` on the two files": "use Measure in the Deploy tab",
    r", or give --shapes on the command line| \(--inputs\)": "",
    r"export with inline=True \(--inline\)": 'tick "Inline the fused functions" in Export',
    r"force=True \(--force\) writes it anyway": 'Choose "Write it anyway" to have it',
    r"`surgery bench` gives": "Measure, in the Deploy tab, gives",
    r"Call `set_opset\((\d+)\)` first": r"Choose opset \1 in the toolbar first",
    r"with `expand\(.*?\)`": 'with "Expand into its parts"',
    r"resize='crop'": "a crop",
    r"Name the results with `outputs=`": "Rename that tensor first",
    r"`set_outputs`": '"Arrange the outputs"',
    r"`set_weight`": '"Replace the values"',
    r"`set_inputs`": '"Arrange the inputs"',
    r"Call set_type\(.*?\) first": 'Use "Set the type" first',
    r"`set_type`": '"Set the type"',
    r"call `preprocess` first": 'use "Preprocess" first',
    r"Give objectness=True or False": 'Choose yes or no for "Objectness"',
    r"with `scores=`": 'under "Scores"',
    r"as in size=\(640, 640\)": "as in 640x640",
    r"`set_shape`": '"Set the shape"',
    r"`cut`": '"Cut out"',
    r"`(resize|box_axis|objectness|crop_fraction|fill|size|mask)`": _as_label,
    r"`(bypass|delete|freeze|expose|expand|insert|replace|rename|preprocess)`": _as_label,
}


def for_page(message: str) -> str:
    """The message, with each call that it advises replaced by the control that does the same."""
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)  # type: ignore[call-overload]
    return message
