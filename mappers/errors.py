"""The one error tree. No message holds patient data, so any of them may be logged."""


class ChartriskError(Exception):
    """Work that failed, with a message that says what to do. A command exits with 1."""


class SettingsError(ChartriskError):
    """Wrong usage or a wrong site file. A command exits with 2."""


class UnreadableError(ChartriskError):
    """A message, or a part of one, that cannot be read."""
