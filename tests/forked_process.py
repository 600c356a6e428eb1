"""Fast process start-up, by forking from a server that has already imported torch."""

import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

_FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
_FORKSERVER_CONTEXT.set_forkserver_preload(
    ["torch._dynamo", "ers_train.experiments.seeds", "ers_train.cli.output"]
)


class ForkedProcess:
    """`python -m MODULE ...` in a new session, with the subset of `Popen` that the tests use."""

    def __init__(self, module, *arguments):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        command = module, list(map(str, arguments)), Path.cwd(), self._log.name
        self._process = _FORKSERVER_CONTEXT.Process(target=_run_module, args=command)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    @property
    def output(self):
        """The stderr output of the process and its children so far."""
        return Path(self._log.name).read_text()

    def poll(self):
        return self.returncode

    def wait(self):
        self._process.join()
        return self.output

    def send_signal(self, signal_number):
        os.kill(self.pid, signal_number)

    def __enter__(self):
        return self

    def __exit__(self, *_exc_info):
        self._process.kill()
        self.wait()


def _run_module(module, arguments, working_directory, log_path):
    os.setsid()
    os.chdir(working_directory)
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:] = arguments
    sys.modules.pop(module, None)
    runpy.run_module(module, run_name="__main__")
