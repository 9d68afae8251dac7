"""Child processes that talk in lines of JSON, and end when their parent does."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Any

import psutil


class Child(subprocess.Popen[bytes]):
    """Runs Python with these arguments. Its input closes when the parent goes, even by kill -9.

    Anyone can read a process's arguments, so settings and data are sent as messages.
    """

    def __init__(
        self,
        arguments: list[str],
        answers: bool = False,
        errors: IO[bytes] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            [sys.executable, "-P", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if answers else None,
            stderr=errors,
            env={**os.environ, **(environment or {})},
        )

    def send(self, message: Any) -> None:
        assert self.stdin
        with suppress(OSError):  # whoever waits for an answer learns that it has died
            self.stdin.write(json.dumps(message).encode() + b"\n")
            self.stdin.flush()

    def dismiss(self) -> None:
        assert self.stdin
        with suppress(OSError):
            self.stdin.close()

    def end(self) -> None:
        """At once, with any process that it has started."""
        for process in self._family():
            with suppress(psutil.Error):
                process.kill()
        self.dismiss()
        self.wait()

    def weight(self) -> int:
        """With its children. Finding them takes milliseconds."""
        return sum(_resident_bytes(process.pid) for process in self._family())

    def own_weight(self) -> int:
        return _resident_bytes(self.pid)

    def _family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self.poll() is None:
                process = psutil.Process(self.pid)
                return [process, *process.children(recursive=True)]
        return []


def _resident_bytes(process: int) -> int:
    """Without mapped files: the system can take those back."""
    with suppress(psutil.Error):
        memory = psutil.Process(process).memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def from_parent() -> Any:
    """The next message, or None once the parent has gone."""
    line = sys.stdin.buffer.readline()
    return json.loads(line) if line.endswith(b"\n") else None
