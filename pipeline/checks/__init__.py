"""The checks that prove a converted folder equal to its source. Each loads the folder for itself."""

from pipeline.checks import consumer, features, labels, pixels, weights
from pipeline.checks.subject import Finding, Subject
from pipeline.models import devices
from pipeline.progress import log
from pipeline.records import Check, Verified

CHECKS = {
    "weights": weights.check,
    "features": features.check,
    "processor": pixels.check,
    "labels": labels.check,
    "pipeline": consumer.check,
}


def run(subject: Subject) -> Verified:
    results = {}
    with devices.full_precision():
        for name, check in CHECKS.items():
            try:
                finding = check(subject)
            except Exception as error:  # a folder that crashes here would crash its consumers
                if devices.is_out_of_memory(error):
                    raise
                finding = Finding(False, f"the files do not work: {type(error).__name__}: {str(error)[:300]}")
            log.info("  %s: %s", name, "ok" if finding.ok else "FAILED")
            results[name] = Check(name=name, **finding._asdict())
    return Verified(
        device=subject.device.type, max_logit_diff=results["features"].max_diff, checks=tuple(results.values())
    )
