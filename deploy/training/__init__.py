"""The traffic that guides the packaged build. It shares nothing with benches/, so that their figures stay fair."""


class Failure(Exception):
    """The training cannot run, or the gateway did not do what it should."""
