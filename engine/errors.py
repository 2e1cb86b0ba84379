"""Every error that Opscope raises on purpose."""

from __future__ import annotations

import os
from collections.abc import Sequence


class OpscopeError(Exception):
    """The base of every error raised on purpose. Its text names the cause, on one line."""


class FileError(OpscopeError):
    """A file cannot be read or written."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(f"{os.fspath(path)}: {cause}")
        self.path, self.cause = os.fspath(path), cause


class GraphError(OpscopeError):
    """A provable fault in one node.

    `blame` lists the offending (operand, axis) pairs, from which the analysis traces the causes.
    An axis of None blames the operand's contents or its type.
    """

    def __init__(self, message: str, blame: Sequence[tuple[int, int | None]] = ()) -> None:
        super().__init__(message)
        self.blame = tuple(blame)


class UnsupportedError(OpscopeError):
    """Valid, as far as Opscope can tell, but not implemented."""


class NotFoundError(OpscopeError):
    """No node or tensor goes by that name."""


class EditError(OpscopeError):
    """An edit was refused, and the model is as it was."""


class FeedError(OpscopeError):
    """A value given for an input or a patch does not fit it."""


class LimitError(OpscopeError):
    """A size is past one of the stated limits."""


class RunError(OpscopeError):
    """A node could not be computed. What ran before it is kept.

    It `is_finding` if the graph is at fault, and not a missing file, operator or amount of memory.
    """

    def __init__(self, node: str, cause: str, is_finding: bool = False) -> None:
        super().__init__(f"node '{node}': {cause}")
        self.node, self.cause, self.is_finding = node, cause, is_finding


class InternalError(RunError):
    """Opscope itself failed, which says nothing about the model. Make one with `own_failure`.

    `node` is empty if no node was at hand. `report` has the traceback, and so has the file `log`
    unless that is None.
    """

    def __init__(self, node: str, cause: str, report: str, log: os.PathLike[str] | None) -> None:
        super().__init__(node, cause)
        self.report, self.log = report, log and os.fspath(log)
        where = f"The traceback is in {self.log}" if log else "The log could not be written"
        self.args = (f"{cause}. This is a fault in Opscope, not in the model. {where}",)


class CancelledError(OpscopeError):
    """The user stopped the work."""
