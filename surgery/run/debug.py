"""Our log, which is silent unless `SURGERY_DEBUG=1`."""

import logging

from surgery.errors import debugging

_log = logging.getLogger("surgery.parity")


def log(text: str) -> None:
    if debugging():
        _log.setLevel(logging.DEBUG)
        if not _log.hasHandlers():
            _log.addHandler(logging.StreamHandler())
    _log.debug("surgery: %s", text)
