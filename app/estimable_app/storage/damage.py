"""A stored data set whose files are no longer as they were written, as a refusal."""

import logging

from estimable.core.errors import Refusal, quote


class Damaged(Refusal):
    """The sweep leaves such a data set, whose original may be whole."""


def log_damage(id: str, part: str, fault: str) -> None:
    logging.getLogger(__name__).warning("The data set %s is damaged: %s %s.", id, part, fault)


def damaged(id: str, part: str, fault: str) -> Damaged:
    log_damage(id, part, fault)
    return Damaged(
        "unreadable_file",
        f"The stored data set {quote(id)} is damaged: its part {quote(part)} {fault}. Restore it "
        f"from a backup; or DELETE /v1/datasets/{id}, and upload the data again.",
    )
