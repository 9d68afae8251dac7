"""A full disk, as a refusal."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from estimable.core.errors import Refusal


@contextmanager
def room_on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        detail = (
            "The service's disk is full, and nothing was stored. Delete data sets, or send less."
        )
        raise Refusal("too_large", detail) from None
