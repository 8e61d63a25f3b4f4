"""Runs one job in this process, unconfined, and prints the bytes that it added at its peak. For our own programs only.

python -m benchmarks.peak_memory FRAMEWORK < PROGRAM
"""

import contextlib
import io
import resource
import sys

from opdoctor.sandbox import job


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    order = {"framework": sys.argv[1], "code": sys.stdin.read()}
    job.preload(None, "cpu")
    before = peak_bytes()
    with contextlib.redirect_stdout(io.StringIO()):
        job.run(order, lambda fact: None)
    print(peak_bytes() - before)
