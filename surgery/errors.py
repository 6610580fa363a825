"""The one exception that a user can cause."""


class SurgeryError(Exception):
    """Bad input or an impossible request. The message names the cause and the way out."""
