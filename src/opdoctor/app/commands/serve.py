"""`opdoctor serve`: the API in this process, with workers and a private Redis as its children."""

import argparse
import logging
import os
import signal
import sys
from contextlib import ExitStack

from opdoctor.app.api.application import create_app
from opdoctor.app.errors import EXIT_CANNOT_RUN_JOBS, CommandError
from opdoctor.app.logs import configure_logging
from opdoctor.app.processes.child import Child
from opdoctor.app.processes.http_server import HttpServer, listen
from opdoctor.app.processes.private_redis import private_redis
from opdoctor.app.settings import PREFIX, Settings

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", help="address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=int, help="port to listen on; 0 picks a free one (default: 8000)")
    parser.add_argument("--workers", type=int, metavar="N", help="0 runs the API alone (default: one a core, up to 8)")
    parser.add_argument("--data-dir", metavar="DIR", help="for jobs and runtimes (default: ~/.local/share/opdoctor)")
    parser.add_argument("--redis-url", metavar="URL", help="use this Redis instead of starting a private one")
    parser.add_argument("--public", action="store_true", default=None, help="let anyone submit jobs, within limits")
    parser.epilog = f"Every setting is also an {PREFIX}* variable; docs/deployment.md lists them."


def run(args: argparse.Namespace) -> int:
    settings = Settings.from_flags(args)
    if not (settings.on_loopback or settings.api_keys or settings.public):
        raise CommandError(
            f"listening on {settings.host} would let anyone who reaches it run code here; "
            f"set {PREFIX}API_KEYS, or pass --public if that is what you want",
            exit_code=2,
        )
    configure_logging(settings)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    refusals: list[bool] = []

    def stop_for_refusal() -> None:
        refusals.append(True)
        os.kill(os.getpid(), signal.SIGTERM)

    with ExitStack() as stack:
        listener = stack.enter_context(listen(settings.host, settings.port))
        settings.port = listener.getsockname()[1]
        settings.redis_url = settings.redis_url or stack.enter_context(private_redis(settings.data_dir, settings.fsync))
        app = create_app(settings)
        variables = os.environ | {f"{PREFIX}REDIS_URL": settings.redis_url, f"{PREFIX}DATA_DIR": str(settings.data_dir)}
        # -P keeps the current directory, where a user's `numpy.py` may lie, off the import path.
        command = [sys.executable, "-P", "-m", "opdoctor", "worker"]
        workers = [Child(f"worker-{index}", command, variables, stop_for_refusal) for index in range(settings.workers)]
        stack.callback(_stop_all, workers)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("listening", extra={"url": f"http://{host}:{settings.port}", "workers": settings.workers})
        HttpServer(app, settings, workers).run([listener])
    if refusals:
        raise CommandError("stopped, because a worker cannot run jobs here (see above)", EXIT_CANNOT_RUN_JOBS)
    log.info("stopped")
    return 0


def _stop_all(children: list[Child]) -> None:
    for child in children:
        child.stop()
    for child in children:
        child.wait()
