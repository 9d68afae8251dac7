"""Child processes that talk in lines of JSON, and end when their parent does."""

import json
import subprocess
import sys
from contextlib import suppress
from typing import Any

from estimable_app.settings import Settings


class Child(subprocess.Popen[bytes]):
    """Runs a module of this package. Its input closes when the parent goes, even by kill -9."""

    def __init__(self, module: str, settings: Settings, answers: bool = False) -> None:
        super().__init__(
            [sys.executable, "-P", "-m", f"{__package__}.{module}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE if answers else None,
        )
        self.send(settings.model_dump(mode="json"))  # not as an argument, which anyone can read

    def send(self, message: Any) -> None:
        assert self.stdin
        with suppress(OSError):  # whoever waits for an answer learns that it has died
            self.stdin.write(json.dumps(message).encode() + b"\n")
            self.stdin.flush()

    def dismiss(self) -> None:
        assert self.stdin
        with suppress(OSError):
            self.stdin.close()


def from_parent() -> Any:
    """The next message, or None once the parent has gone."""
    line = sys.stdin.buffer.readline()
    return json.loads(line) if line.endswith(b"\n") else None
