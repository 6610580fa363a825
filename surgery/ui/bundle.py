"""Join the modules in static/ into the one that anywidget takes, so that installing needs no build step.

The modules keep to what this understands: named imports of relative paths, `export` before a declaration, no cycles.
"""

import re
from functools import cache
from pathlib import Path

STATIC = Path(__file__).with_name("static").resolve()
_IMPORT = re.compile(r'^import \{([^}]*)\} from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function\*?|class|const) (\w+))", re.MULTILINE)


@cache
def script() -> str:
    names: dict[Path, str] = {}
    scopes: list[str] = []

    def include(path: Path, importers: tuple[Path, ...]) -> str:
        if path in importers:
            raise ImportError(f"{path.name} imports itself through {[file.name for file in importers]}")
        if path not in names:

            def bind(found: re.Match[str]) -> str:
                return f"const {{{found[1]}}} = {include((path.parent / found[2]).resolve(), (*importers, path))};"

            source = _IMPORT.sub(bind, path.read_text(encoding="utf-8"))
            names[path] = f"${path.stem}{len(names)}"
            exports = ", ".join(_EXPORT.findall(source))
            scopes.append(f"const {names[path]} = (() => {{\n{_EXPORT.sub('', source)}return {{ {exports} }};\n}})();")
        return names[path]

    main = include(STATIC / "main.js", ())
    return "\n".join([*scopes, f"export default {main};\n"])


@cache
def styles() -> str:
    sheets = ("theme", "frame", "stage", "dialog", "widths", "lists", "cards", "forms", "graph")
    return "\n".join((STATIC / "css" / f"{name}.css").read_text(encoding="utf-8") for name in sheets)
