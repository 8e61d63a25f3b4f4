"""Starts a thread in every forked child, as Paddle 2.6 does. A program can hand that thread code to run."""

import os
import queue
import threading

from bare_job import preload, run, start_device

__all__ = ["preload", "run", "start_device"]


def _start_thread():
    global _tasks, _results
    _tasks, _results = queue.Queue(), queue.Queue()
    threading.Thread(target=_serve, daemon=True).start()


def _serve():
    while True:
        task = _tasks.get()
        try:
            _results.put(task())
        except OSError as error:
            _results.put(type(error).__name__)


def in_that_thread(task):
    _tasks.put(task)
    return _results.get()


os.register_at_fork(after_in_child=_start_thread)
