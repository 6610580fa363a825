"""The one exception that a user can cause, and the switch that tells more about any other."""

import os


class SurgeryError(Exception):
    """Bad input or an impossible request. The message names the cause and the way out."""


def debugging() -> bool:
    return os.environ.get("SURGERY_DEBUG", "") not in ("", "0")
