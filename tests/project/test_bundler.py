"""The bundler joins the forms of import and export that it knows, and refuses every other."""

import pytest

from surgery.ui import bundle

LIBRARY = "export const a = 1, hidden = 2;\nexport function* b() {}\nexport async function c() {}\nexport class D {}\n"


def bundled(folder, main):
    (folder / "lib.js").write_text(LIBRARY)
    (folder / "main.js").write_text(f"// The first line.\n{main}\n")
    return bundle.script(folder.resolve() / "main.js")


def test_the_known_forms_are_joined(tmp_path):
    script = bundled(tmp_path, 'import {\n  a,\n  D,\n} from "./lib.js";\nexport function render() {}')
    assert "return { a, b, c, D };" in script
    assert "const {\n  a,\n  D,\n} = $lib0;\nfunction render() {}\nreturn { render };" in script
    assert script.endswith("export default $main1;\n")


@pytest.mark.parametrize(
    "code",
    [
        '/** @param {import("./lib.js").D} d */',
        '// import x from "y"',
        "const icons = { export: 1, import: 2 };",
        'say("export default", `Could not export ${name}`);',
        "app.import(file); reimport(file);",
    ],
)
def test_the_words_may_stand_elsewhere(tmp_path, code):
    assert code in bundled(tmp_path, code)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ('import lib from "./lib.js";', "this import"),
        ('import lib, { a } from "./lib.js";', "this import"),
        ('import * as lib from "./lib.js";', "this import"),
        ('import "./lib.js";', "this import"),
        ("import { a } from './lib.js';", "this import"),
        ('import { a } from "./lib.js"', "this import"),
        ('import { a } from "lib";', "this import"),
        ('run(); import { a } from "./lib.js";', "this import"),
        ('const lib = await import("./lib.js");', "this import"),
        ("const here = `${import.meta.url}`;", "this import"),
        ("export default 1;", "this export"),
        ("export { a };", "this export"),
        ('export * from "./lib.js";', "this export"),
        ("export let count = 0;", "this export"),
        ("export const { a } = thing;", "this export"),
        ("  export const a = 1;", "this export"),
        ('import { a as b } from "./lib.js";', "does not export `a as b`"),
        ('import { hidden } from "./lib.js";', "does not export `hidden`"),
        ('import { a } from "./gone.js";', "no file ./gone.js"),
        ('import { a } from "./main.js";', "circle"),
    ],
)
def test_any_other_form_is_refused_with_its_file_and_line(tmp_path, code, reason):
    with pytest.raises(ImportError, match=rf"main\.js, line 2: .*{reason}"):
        bundled(tmp_path, code)
