"""Join the modules in static/ into the one that anywidget takes, so that installing needs no build step.

It understands `import { a, b } from "./relative.js";`, and `export` before a function, a class or one `const`, each at
the start of a line. Any other form is refused, and so is a circle of imports.
"""

import os
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

STATIC = Path(__file__).with_name("static").resolve()
LAB_EXTENSIONS = STATIC.with_name("labextensions")
_IMPORT = re.compile(r'^import \{([\w\s,]*)\} from "(\.\.?/[^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function\*?|class|const) (\w+)(?![\w$]))", re.MULTILINE)
# Comments and strings are matched too, so that the words inside them are passed over.
_KEYWORD = re.compile(
    r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
    r"""|import(?:\s*[{*("']|\.meta|\s+[\w$]+\s*(?:,|from\b))"""
    r"""|export(?:\s*[{*]|\s+(?:default|const|let|var|function|class|async)\b)"""
)
_FORMS = 'Write `import { name } from "./file.js";`, or `export` before a function, class or const, to start a line.'


class _Module(NamedTuple):
    variable: str  # in the bundle; it holds the exports
    exports: list[str]
    code: str


@cache
def script(entry: Path = STATIC / "main.js") -> str:
    """One module, whose default export holds the exports of `entry`."""
    modules: dict[Path, _Module] = {}
    main = _include(entry, (), modules)
    return "\n".join([*(module.code for module in modules.values()), f"export default {main.variable};\n"])


def _include(path: Path, importers: tuple[Path, ...], modules: dict[Path, _Module]) -> _Module:
    """Add a file to `modules`, after those that it imports."""
    if path in modules:
        return modules[path]
    source = path.read_text(encoding="utf-8")

    def refusal(found: re.Match[str], reason: str) -> ImportError:
        line = source.count("\n", 0, found.start()) + 1
        return ImportError(f"{path}, line {line}: {reason}")

    def bind(found: re.Match[str]) -> str:
        target = Path(os.path.normpath(path.parent / found[2]))
        if not target.is_file():
            raise refusal(found, f"there is no file {found[2]}.")
        if target in (chain := (*importers, path)):
            raise refusal(found, f"the imports form a circle: {', '.join(file.name for file in (*chain, target))}.")
        module = _include(target, chain, modules)
        for name in filter(None, map(str.strip, found[1].split(","))):
            if name not in module.exports:
                raise refusal(found, f"{found[2]} does not export `{name}`. {_FORMS}")
        return f"const {{{found[1]}}} = {module.variable};"

    for found in _KEYWORD.finditer(source):
        start = found.start()
        is_text = found[0].startswith(("/", '"', "'"))
        if is_text or re.fullmatch(r"[\w$.]", source[start - 1 : start]):  # the latter as in `app.import(file)`
            continue
        if not _IMPORT.match(source, start) and not _EXPORT.match(source, start):
            raise refusal(found, f"the bundler does not understand this {found[0][:6]}. {_FORMS}")
    body, exports = _EXPORT.sub("", _IMPORT.sub(bind, source)), _EXPORT.findall(source)
    variable = f"${re.sub(r'[^A-Za-z0-9_]', '_', path.stem)}{len(modules)}"
    code = f"const {variable} = (() => {{\n{body}return {{ {', '.join(exports)} }};\n}})();"
    modules[path] = _Module(variable, exports, code)
    return modules[path]


@cache
def styles() -> str:
    frame = "theme", "frame", "stage", "dialog", "widths"
    sheets = *frame, "lists", "cards", "forms", "open", "values", "quantize", "graph"
    return "\n".join((STATIC / "css" / f"{name}.css").read_text(encoding="utf-8") for name in sheets)
