"""A disk that is full, or closed to the service, as a refusal."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from estimable.core.errors import Refusal
from estimable_app.errors import Overloaded


@contextmanager
def writing_to_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            logging.getLogger(__name__).error("%s: %s", error.filename, error.strerror)
            detail = f"The service cannot write in ESTIMABLE_DATA_DIR: {error.strerror}."
            raise Overloaded(f"{detail} Its log has the place.") from None
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        detail = (
            "The service's disk is full, and nothing was stored. Delete data sets, or send less."
        )
        raise Refusal("too_large", detail) from None
