"""Prove the converted files equal to the source."""

from pathlib import Path

from pipeline import checks
from pipeline.checks.subject import Subject
from pipeline.errors import VerificationError
from pipeline.models import devices
from pipeline.records import Fetched, Model, Source, Verified


def run(work: Path, source: Source, fetch: Fetched, convert: Model, device: str) -> Verified:
    verified = checks.run(Subject.of(fetch.model, source.labels, convert, devices.choose(device)))
    if not all(check.ok for check in verified.checks):
        raise VerificationError(verified)
    return verified
