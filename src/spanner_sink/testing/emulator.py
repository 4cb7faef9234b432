"""Finds and runs Google's Spanner emulator."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import weakref
from pathlib import Path

from spanner_sink.errors import ConfigurationError

_START_SECONDS = 60


def find_emulator() -> Path | None:
    """The emulator's `emulator_main`: on PATH, or in a Google Cloud CLI installation."""
    roots = [Path(prefix, "google-cloud-sdk") for prefix in ("/usr/lib", "/usr/lib64", "/opt")]
    if gcloud := shutil.which("gcloud"):
        roots.insert(0, Path(gcloud).resolve().parents[1])
    folders = [*os.get_exec_path(), *(str(root / "bin/cloud_spanner_emulator") for root in roots)]
    found = shutil.which("emulator_main", path=os.pathsep.join(folders))
    return Path(found) if found else None


class Emulator:
    """An emulator process on loopback. It ends with `stop`, or when Python exits."""

    def __init__(self, port: int) -> None:
        program = find_emulator()
        if program is None:
            raise ConfigurationError(
                "Google's Spanner emulator is not installed: run "
                "`gcloud components install cloud-spanner-emulator`, or use the embedded engine"
            )
        self.port = free_port(port)
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                [program, "--host_port", f"127.0.0.1:{self.port}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            self.stop = weakref.finalize(self, _end, process, os.getpid())
            deadline = time.monotonic() + _START_SECONDS
            while not _listening(self.port):
                if process.poll() is not None or time.monotonic() > deadline:
                    self.stop()
                    log.seek(0)
                    output = log.read().decode(errors="replace")[-1000:]
                    raise ConfigurationError(f"{program} did not start: {output}")
                time.sleep(0.02)


def free_port(port: int) -> int:
    """Checks `port`, or picks one for 0. The emulator would share a taken port in silence."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise ConfigurationError(f"Cannot listen on 127.0.0.1:{port}: {error}") from None
        return int(probe.getsockname()[1])


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    # A forked child inherits this finalizer, and must leave its parent's emulator running.
    if os.getpid() == owner:
        process.kill()
        process.wait()
