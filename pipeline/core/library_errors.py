"""Turns whatever a library raises on a file that it cannot use into an error with a cause and a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.core import machine_failures
from pipeline.core.errors import HubshipError, InputError


@contextmanager
def explained(what: str, remedy: str = "Give a model in Transformers' or timm's format.") -> Iterator[None]:
    """Report any exception as bad input, unless hubship raised it or the machine failed."""
    try:
        yield
    except HubshipError:
        raise
    except Exception as error:
        machine_failures.raise_if_machine_failure(error)
        raise InputError(f"{what}: {str(error)[:400]}", f"{remedy} No remote code is run.") from error
