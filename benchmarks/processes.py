"""What a whole process costs, as the operating system counts it (Linux and macOS)."""

import os
import subprocess
import sys
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float  # of CPU, its children's included
    megabytes: float  # the peak of its largest process


def measure(command):
    # Everyone gets bytecode, as after an ordinary install.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(list(map(str, command)), env=environment, **silent)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
