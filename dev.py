"""Set up and run this checkout, with nothing but Python 3.11 or later.

python dev.py lab [MODEL]      open the workbench in JupyterLab, on MODEL or the built-in sample
python dev.py test [ARGS]      run the tests; ARGS go to pytest
python dev.py lint             run ruff, mypy and the JavaScript checks (these need Node.js)
python dev.py corpus           fetch and export the reference models
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
BROWSERS = (os.environ.get("SURGERY_CHROMIUM") or "chromium", "chromium-browser", "google-chrome")


def python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*command: object, cwd: Path | None = ROOT) -> None:
    if status := subprocess.run([str(part) for part in command], cwd=cwd, check=False).returncode:
        sys.exit(status)


def create_environment(folder: Path) -> Path:
    try:
        venv.create(folder, with_pip=True, clear=True)
    except (subprocess.CalledProcessError, SystemExit):
        shutil.rmtree(folder, ignore_errors=True)
        sys.exit("This Python cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv")
    return python_in(folder)


def install(extra: str = "") -> Path:
    """Install the checkout into .venv, unless this version of its requirements is there already."""
    python = python_in(ENVIRONMENT)
    if not python.exists():
        create_environment(ENVIRONMENT)
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamp = ENVIRONMENT / f"installed-{extra or 'base'}-{digest}"
    if not stamp.exists():
        print(f"Installing into {ENVIRONMENT}; this takes a minute or two, once.", flush=True)
        run(python, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else ".")
        if extra == "test":  # its wheel asks for PyTorch, which its ONNX converter does not use
            run(python, "-m", "pip", "install", "--quiet", "--no-deps", "pnnx>=20261020")
        stamp.touch()
    return python


def build_corpus() -> None:
    python = install("test")
    run(python, "-m", "tests.corpus", "--downloads")
    if subprocess.run([python, "-m", "tests.corpus", "--check"], cwd=ROOT, check=False).returncode:
        print("Exporting reference models with PyTorch, in an environment that is deleted afterwards.", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            exporter = create_environment(Path(folder))
            run(exporter, "-m", "pip", "install", "--quiet", "--no-compile", "-r", "tests/corpus/requirements.txt")
            run(exporter, "-m", "tests.corpus")


def get_browser(python: Path) -> None:
    if any(shutil.which(name) for name in BROWSERS):
        return
    if subprocess.run([python, "-m", "playwright", "install", "chromium"], check=False).returncode:
        sys.exit(
            "The browser tests need Chromium, and it could not be downloaded. Install it with your package manager "
            "(apt install chromium, brew install chromium) so that it is on PATH, and run this again."
        )


def lint() -> None:
    python = install("lint")
    run(python, "-m", "ruff", "check", ".")
    run(python, "-m", "ruff", "format", "--check", ".")
    run(python, "-m", "mypy")
    if (npm := shutil.which("npm")) is None:
        sys.exit("The JavaScript checks need Node.js 20 or later, with npm on PATH.")
    run(npm, "install", "--no-audit", "--no-fund", "--silent")
    run(npm, "run", "--silent", "check")


def main(command: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036  (this script is what an old Python meets first)
        sys.exit(f"surgery needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    if command == "lab":
        run(install(), "-m", "surgery", "lab", *arguments, cwd=None)
    elif command == "test":
        python = install("test")
        get_browser(python)
        build_corpus()
        run(python, "-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", *arguments)
    elif command == "lint":
        lint()
    elif command == "corpus":
        build_corpus()
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
