"""The one exception that users are meant to see."""


class ArchloomError(Exception):
    """A problem that the user can put right. The message names the cause and the cure."""
