"""Prove the converted files equal to the source."""

from pathlib import Path

from pipeline.checks import suite
from pipeline.checks.records import VerificationError, Verified
from pipeline.checks.subject import Subject
from pipeline.models import devices
from pipeline.models.records import ModelFiles
from pipeline.sources.records import Fetched, ModelSource


def run(work: Path, source: ModelSource, fetch: Fetched, convert: ModelFiles, device: str) -> Verified:
    verified = suite.run(Subject.of(fetch.model, source.labels, convert, devices.choose(device)))
    if not all(check.ok for check in verified.checks):
        raise VerificationError(verified)
    return verified
