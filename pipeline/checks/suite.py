"""Run the checks that prove a model's files equal to its source. Each check loads the files for itself."""

import math

from pipeline.checks import consumer, features, labels, pixels, weights
from pipeline.checks.records import CRASHED, AuditCheck, Check, Effect, Verified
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
    """Run every check on a release that hubship built, where even a harmless flaw is a failure."""
    findings = _run_checks(subject, Verdict.CLOSE)
    checks = tuple(_as_record(name, finding, Verdict.CLOSE) for name, finding in findings.items())
    return Verified(device=subject.device.type, max_logit_diff=_finite_diff(findings["features"]), checks=checks)


def audit(subject: Subject) -> tuple[AuditCheck, ...]:
    """Run every check on an existing model, whoever made it. Flaws that cannot affect an answer pass."""
    findings = _run_checks(subject, Verdict.UNTIDY)
    # Only the features show whether different weights change the answers.
    if "weights" in findings and findings["weights"].verdict is Verdict.WRONG:
        findings["weights"] = findings["weights"]._replace(verdict=max(Verdict.WRONG, findings["features"].verdict))
    effects: dict[Verdict, Effect] = {Verdict.SAME: "none", Verdict.CHANGES_ANSWERS: "changes answers"}
    return tuple(
        AuditCheck(
            **dict(_as_record(name, finding, Verdict.UNTIDY)),
            effect=effects.get(finding.verdict, "harmless"),
            shared=finding.shared,
        )
        for name, finding in findings.items()
    )


def _run_checks(subject: Subject, allowed: Verdict) -> dict[str, Finding]:
    """Return the finding of each check that applies, and log whether its verdict is within `allowed`."""
    findings = {}
    with devices.full_precision():
        for name, check in CHECKS.items():
            try:
                finding = check(subject)
            except Exception as error:  # A folder that crashes here would crash for its users too.
                machine_failures.raise_if_machine_failure(error)
                detail = f"{CRASHED}: {type(error).__name__}: {str(error)[:300]}"
                finding = Finding(Verdict.CHANGES_ANSWERS, detail)
            if finding:
                log.info("  %s: %s", name, "ok" if finding.verdict <= allowed else "FAILED")
                findings[name] = finding
    return findings


def _as_record(name: str, finding: Finding, allowed: Verdict) -> Check:
    return Check(name=name, ok=finding.verdict <= allowed, detail=finding.detail, max_diff=_finite_diff(finding))


def _finite_diff(finding: Finding) -> float | None:
    """Return the finding's largest difference, or None if it is missing or a value that JSON cannot hold."""
    return finding.max_diff if finding.max_diff is not None and math.isfinite(finding.max_diff) else None
