"""A real Valkey on a loopback port, which a test can stop, freeze and start again."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import valkey

from din.transport.channels import LOOPBACK, join_address, reserve_port

INSTALLED = Path(__file__).parents[2] / ".tools/valkey/bin"  # by `make test`


def _program():
    if found := shutil.which("valkey-server") or shutil.which("valkey-server", path=INSTALLED):
        return found
    raise RuntimeError("there is no valkey-server on PATH; `make test` installs one with micromamba")


class ValkeyServer:
    """Runs from the moment that it is made. `options` are further arguments of valkey-server."""

    def __init__(self, *options, password=None):
        self._holder = reserve_port(LOOPBACK)  # or another process could take it during a restart
        self.port = self._holder.getsockname()[1]
        self.address = join_address(LOOPBACK, self.port)
        self.client = valkey.Valkey(LOOPBACK, self.port, password=password, socket_timeout=30)
        self._folder = TemporaryDirectory(prefix="din-valkey-")
        self._options = [*map(str, options), *(["--requirepass", password] if password else [])]
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop()
        self._holder.close()
        self._folder.cleanup()

    def start(self):
        """Empty, unless `client.save()` was called before it stopped."""
        log = Path(self._folder.name, "log")
        command = [_program(), "--bind", LOOPBACK, "--port", str(self.port), "--save", "", "--logfile", log]
        self._process = subprocess.Popen([*command, *self._options], cwd=self._folder.name)
        while self._process.poll() is None:
            try:
                self.client.ping()
                return
            except valkey.ConnectionError:
                time.sleep(0.005)
        raise RuntimeError(f"valkey-server did not start: {log.read_text() if log.exists() else ''}")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """It keeps its connections and takes new ones, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()
