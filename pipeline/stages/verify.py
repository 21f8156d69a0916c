"""Prove the converted files equal to the source."""

from pathlib import Path

from pipeline import checks, families
from pipeline.checks.subject import Subject
from pipeline.errors import VerificationError
from pipeline.models import devices
from pipeline.records import Fetched, Model, Source, Verified
from pipeline.sources import timm_model


def run(work: Path, source: Source, fetch: Fetched, convert: Model, device: str) -> Verified:
    model = timm_model.load(source.name, fetch.weights.path)
    subject = Subject(model, families.of(model), source.label_set, convert.folder, devices.choose(device))
    verified = checks.run(subject)
    if not all(check.ok for check in verified.checks):
        raise VerificationError(verified)
    return verified
