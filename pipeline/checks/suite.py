"""The checks that prove a model's files equal to its source. Each loads the files for itself."""

import math

from pipeline.checks import consumer, features, labels, pixels, weights
from pipeline.checks.records import CRASHED, AuditCheck, Check, Verified
from pipeline.checks.subject import Finding, Subject, Verdict
from pipeline.core import machine_failures
from pipeline.core.progress import log
from pipeline.models import devices

CHECKS = {
    "weights": weights.check,
    "features": features.check,
    "processor": pixels.check,
    "labels": labels.check,
    "pipeline": consumer.check,
}


def run(subject: Subject) -> Verified:
    """For a release of our own, which must also be tidy."""
    found = _findings(subject, Verdict.CLOSE)
    checks = tuple(_check(name, finding, Verdict.CLOSE) for name, finding in found.items())
    return Verified(device=subject.device.type, max_logit_diff=_figure(found["features"]), checks=checks)


def audit(subject: Subject) -> tuple[AuditCheck, ...]:
    """For anybody's repo."""
    found = _findings(subject, Verdict.UNTIDY)
    if "weights" in found and found["weights"].verdict is Verdict.WRONG:  # only the features show what that does
        found["weights"] = found["weights"]._replace(verdict=max(Verdict.WRONG, found["features"].verdict))
    effects = {Verdict.SAME: "none", Verdict.CHANGES_ANSWERS: "changes answers"}
    return tuple(
        AuditCheck.model_validate(dict(_check(name, one, Verdict.UNTIDY), effect=effects.get(one.verdict, "harmless")))
        for name, one in found.items()
    )


def _findings(subject: Subject, allowed: Verdict) -> dict[str, Finding]:
    found = {}
    with devices.full_precision():
        for name, check in CHECKS.items():
            try:
                finding = check(subject)
            except Exception as error:  # a folder that crashes here would crash its consumers
                machine_failures.raise_if_machine_failure(error)
                detail = f"{CRASHED}: {type(error).__name__}: {str(error)[:300]}"
                finding = Finding(Verdict.CHANGES_ANSWERS, detail)
            if finding:
                log.info("  %s: %s", name, "ok" if finding.verdict <= allowed else "FAILED")
                found[name] = finding
    return found


def _check(name: str, finding: Finding, allowed: Verdict) -> Check:
    return Check(name=name, ok=finding.verdict <= allowed, detail=finding.detail, max_diff=_figure(finding))


def _figure(finding: Finding) -> float | None:
    return finding.max_diff if finding.max_diff is not None and math.isfinite(finding.max_diff) else None
