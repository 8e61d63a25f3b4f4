"""Runs one job in this process, unconfined, and prints the bytes that it added at its peak. For our own programs only.

python -m benchmarks.peak_memory FRAMEWORK < PROGRAM
"""

import contextlib
import io
import sys
from pathlib import Path

from opdoctor.sandbox import job


def peak_bytes() -> int:
    """`getrusage` would start from the peak of the process that launched this one."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


if __name__ == "__main__":
    order = {"framework": sys.argv[1], "code": sys.stdin.read()}
    job.preload(None, "cpu")
    before = peak_bytes()
    with contextlib.redirect_stdout(io.StringIO()):
        job.run(order, lambda fact: None)
    print(peak_bytes() - before)
