"""Keeps the ordinary suite within its time, by leaving most cases of a long list to `make test-slow`."""

import pytest


def but(cases, *quick):
    """Return the cases as parameters, all marked slow except for the `quick` ones."""
    assert set(quick) <= set(cases)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]
