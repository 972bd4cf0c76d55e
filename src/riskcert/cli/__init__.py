"""The `riskcert` command."""

from riskcert.cli.app import main

__all__ = ["main"]
