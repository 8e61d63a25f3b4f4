"""Checks custom autograd ops. The HTTP API, the CLI and the settings are public; these packages are not."""

__version__ = "0.1.0"
