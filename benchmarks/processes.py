"""Timing a command in a process of its own, so that its peak memory is its own."""

import json
import os
import subprocess
import sys
import time
from typing import Any


def measured(*arguments: object) -> dict[str, Any]:
    """The JSON object that `python ARGUMENTS` prints, with its wall time and peak memory."""
    command = [sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(command)}")
    return {"seconds": time.perf_counter() - started, "gb": usage.ru_maxrss / 2**20} | json.loads(output)
