"""`opdoctor worker --device gpu`, with a folder that holds a stand-in for the `cupy` package in reach of its jobs.

python -m tests.gpu_worker FOLDER --redis-url URL
"""

import sys
from functools import partial

from opdoctor.app.cli import main
from opdoctor.app.commands import worker

if __name__ == "__main__":
    folder, *flags = sys.argv[1:]
    worker.Sandbox = partial(worker.Sandbox, extra_paths=[folder])
    sys.exit(main(["worker", "--device", "gpu", *flags]))
