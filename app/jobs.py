"""Work that the GUI thread must not wait for."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal

from opscope.engine.errors import CancelledError

_REPORT_SECONDS = 0.05


class Job:
    """Handed to the work, which reports through it and so learns of a cancellation."""

    def __init__(self, worker: Worker, title: str, key: str) -> None:
        self.title, self.key = title, key
        self.cancelled = False
        self._worker, self._reported = worker, 0.0

    def cancel(self) -> None:
        """Its `done` will not be called."""
        self.cancelled = True

    def report(self, fraction: float | None = None, text: str = "") -> None:
        """Raises `CancelledError` once the job is cancelled."""
        if self.cancelled:
            raise CancelledError("cancelled")
        if text or time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self._worker.progressed.emit(self, fraction, text or self.title)


class Worker(QObject):
    """One thread that takes jobs in order. Their callbacks run on the GUI thread."""

    progressed = Signal(object, object, str)  # job, fraction or None, text
    finished = Signal(object)  # job
    failed = Signal(object)  # an exception that its job had no handler for
    _replied = Signal(object)

    def __init__(self, name: str, parent: QObject) -> None:
        super().__init__(parent)
        self.jobs: list[Job] = []  # submitted and not yet answered
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._replied.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self._thread = threading.Thread(target=self._serve, name=f"opscope-{name}", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def submit(
        self,
        work: Callable[[Job], Any],
        done: Callable[[Any], object] | None = None,
        failed: Callable[[Exception], object] | None = None,
        title: str = "",
        key: str = "",
    ) -> Job:
        """A job with a `title` shows in the status bar. It cancels earlier ones with its `key`."""
        for earlier in self.jobs:
            if key and earlier.key == key:
                earlier.cancel()
        job = Job(self, title, key)
        self.jobs.append(job)

        def run() -> None:
            try:
                job.report(text=title)
                self._replied.emit((job, done, work(job)))
            except Exception as error:
                self._replied.emit((job, failed or self.failed.emit, error))

        self._queue.put(run)
        return job

    def stop(self, wait_seconds: float) -> None:
        for job in self.jobs:
            job.cancel()
        self._queue.put(None)
        self._thread.join(wait_seconds)

    def _serve(self) -> None:
        while (run := self._queue.get()) is not None:
            run()
            del run  # or the last job's model would stay alive while the thread idles

    def _deliver(self, reply: tuple[Job, Callable[[Any], object] | None, Any]) -> None:
        job, callback, outcome = reply
        self.jobs.remove(job)
        self.finished.emit(job)
        if callback and not job.cancelled:
            callback(outcome)
