"""A program that runs the engine on one task after another. It may be killed at any moment."""

import json
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from queue import SimpleQueue
from threading import Thread
from typing import Any

from estimable.catalog import CATALOG
from estimable.core.errors import Refusal
from estimable.numerics.blocks import use_one_blas_thread
from estimable_app.children import from_parent
from estimable_app.jobs import mappers
from estimable_app.jobs.files import JobFiles
from estimable_app.jobs.packing import pack_answer
from estimable_app.jobs.records import FIRST, LAST, Failure, Outcome, Task
from estimable_app.logs import start_logging
from estimable_app.problems import problem_of
from estimable_app.renderings import Rendering
from estimable_app.settings import Settings
from estimable_app.sources import Sources
from estimable_app.storage.disk import writing_to_disk
from estimable_app.storage.store import Store
from estimable_app.submissions import Mapper, prepare
from estimable_app.warm_processes import WarmProcesses

_TELL_SECONDS = 0.1
_NICENESS = 5
_OUT_OF_MEMORY = Failure(
    code="too_large", detail="The job needs more memory than its worker has. Ask for less."
)
_FILES_GONE = Failure(
    code="job_failed",
    detail="The worker cannot find the job's files. Give every process the same ESTIMABLE_S3_URL.",
)
_FAULT = Failure(
    code="job_failed", detail="The job met a fault in the service, whose log has the cause."
)


@dataclass
class _Teller:
    """The executor's end of the pipe needs no word of every part."""

    tell: Callable[[dict[str, Any]], None]
    share: float = 0.0
    told_at: float = 0.0

    def advance(self, share: float) -> None:
        self.share += share
        if time.monotonic() > self.told_at + _TELL_SECONDS:
            self.told_at = time.monotonic()
            self.tell({"share": self.share})


def perform(task: Task, files: JobFiles, store: Store, advance: mappers.Advance) -> Outcome:
    try:
        with writing_to_disk():
            return _perform(task, files, store, advance)
    except Refusal as refusal:
        problem = problem_of(refusal)
        errors = [error.model_dump() for error in problem.errors]
        return Outcome(Failure(code=problem.code, detail=problem.detail, errors=errors))
    except FileNotFoundError:  # as when it has just been cancelled
        return Outcome(_FILES_GONE)
    except MemoryError:
        return Outcome(_OUT_OF_MEMORY)
    except Exception:
        logging.getLogger(__name__).exception("The job %s failed.", task.job)
        return Outcome(_FAULT)


def _perform(task: Task, files: JobFiles, store: Store, advance: mappers.Advance) -> Outcome:
    analysis, began = CATALOG[task.analysis], time.monotonic()
    body, query = files.input(task.job)
    sources = Sources(files.store, task.job, fallback=Sources(store, task.owner))
    submission = prepare(analysis, body, sources)
    rendering = Rendering.choose(analysis, query, "")
    submission = replace(submission, request=rendering.focus(submission.request))
    parts = mappers.Parts(files, task.job, advance)
    mapper: Mapper
    if task.name == FIRST:
        mapper = mappers.Scout(parts, store.settings.task_seconds, began)
    else:
        mapper = mappers.Replay(parts) if task.name == LAST else mappers.Range(parts, task.name)
    try:
        files.write_result(task.job, pack_answer(submission.answer(mapper)))
    except mappers.PartsStored as stored:
        return Outcome(ranges=stored.ranges)
    return Outcome()


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the executor decides what they mean
        signal.signal(number, signal.SIG_IGN)
    # A library that prints must not get into the conversation.
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    inbox: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        while message := from_parent():
            inbox.put(message)
        os._exit(0)

    def tell(message: dict[str, Any]) -> None:
        print(json.dumps(message), file=pipe, flush=True)

    Thread(target=listen, daemon=True).start()
    if sys.platform != "win32":
        os.nice(_NICENESS)  # whoever waits for a short request comes first
    use_one_blas_thread()
    settings = Settings(**inbox.get())
    start_logging(settings.log_level)
    while True:
        task, teller = Task(**inbox.get()), _Teller(tell)
        teller.advance(0)
        # New stores, so that nothing of one job stays mapped during the next.
        outcome = perform(task, JobFiles(settings), Store(settings), teller.advance)
        WarmProcesses.dismiss_all()  # their memory would count against the next job
        tell({"share": teller.share, "outcome": asdict(outcome)})


if __name__ == "__main__":
    main()
