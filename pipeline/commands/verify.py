"""`verify`: checks a release against its own `release.json`, and any model against its source."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pipeline.commands.records import Audit
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, InputError, MachineError, reporting_file_errors
from pipeline.core.filenames import MANIFEST
from pipeline.core.invocation import program
from pipeline.recipe import Recipe, load, options
from pipeline.release.checking import card, exports, files, predictions, published
from pipeline.release.checking.published import Published
from pipeline.release.checking.records import ClaimCheck
from pipeline.sources import addresses, fetching

_OF_THE_SOURCE = ("fetch.weights", "fetch.metric", "configure.")


def run(
    model: str,
    source: str | None,
    recipes: Sequence[Path],
    flags: Mapping[str, object],
    cache: Cache,
    *,
    source_revision: str | None,
) -> Audit:
    """Check `model`, with the settings of `recipes` and `flags`. A failed check raises an error with the result."""
    recipe, given = load(recipes, flags), {key for key, value in flags.items() if value is not None}
    with reporting_file_errors(), housekeeping.in_use():
        if source is None:
            _refuse_options_of_a_source(given, source_revision)
            result = _located(model, recipe.fetch.revision, cache)
        else:
            from pipeline.commands import audit

            result = audit.run(model, source, recipe, cache, source_revision=source_revision)
        if release := _release_of(result, model, cache):
            result = _with_checks_of(release, result, recipe, given | recipe.keys_in_files, cache)
        elif source is None:
            raise InputError(
                f"{result.model} has no {MANIFEST} from hubship, so there is no record to check it against.",
                f"Check it against the model that it was made from: {program()} verify {shlex.quote(model)} "
                "--against SOURCE",
            )
    if result.error:
        error = CheckError(result.error.cause, result.error.remedy)
        error.result = result
        raise error
    return result


def _refuse_options_of_a_source(given: Collection[str], source_revision: str | None) -> None:
    unused = [one.flag for one in options.of("verify") if one.key in given and str(one.key).startswith(_OF_THE_SOURCE)]
    if unused or source_revision:
        flag = unused[0].split()[0] if unused else "--source-revision"
        raise InputError(f"{flag} describes a source, and none is given.", "Give --against SOURCE, or leave it out.")


def _located(model: str, revision: str | None, cache: Cache) -> Audit:
    """Return an audit without checks, which names the folder or the commit. A folder need not hold a whole model."""
    if model and Path(model).expanduser().is_dir():
        if revision:
            raise InputError(f"{model} is not on the Hub, so it has no revisions.", "Leave --revision out.")
        return Audit(ok=True, model=model)
    origin = fetching.pin(addresses.origin_of_model(model, cache), revision)
    return Audit(ok=True, model=origin.repo or origin.id, revision=origin.revision)


def _release_of(result: Audit, typed: str, cache: Cache) -> Published | None:
    if not result.revision:
        return published.in_folder(Path(typed).expanduser().absolute())
    repo = addresses.origin_of_model(typed, cache).repo
    return published.on_hub(repo, result.revision, cache) if repo else None


def _with_checks_of(release: Published, result: Audit, recipe: Recipe, stated: Collection[str], cache: Cache) -> Audit:
    """Return the audit with the release's own checks, and with an error that also names those that failed."""
    own = (files.check_manifest(release), files.check(release), card.check(release), predictions.check(release))
    checks = (*filter(None, own), *exports.check(release, cache))
    failed, claim = [check.name for check in checks if check.ok is False], None
    if recipe.evaluate.dataset != "auto":
        from pipeline.commands import claims

        try:
            claim = claims.measure(release, recipe, stated, cache)
        except InputError as error:
            # A model that was tampered with may no longer load or fit the photos, which must not hide that finding.
            if isinstance(error, MachineError) or not (failed or result.source):
                raise
            claim = ClaimCheck(ok=None, detail=error.cause)

    causes, remedy = [result.error.cause] if result.error else [], result.error.remedy if result.error else None
    if failed:
        causes.append(f"{result.model} is not what its {MANIFEST} describes, in: {', '.join(failed)}.")
        remedy = remedy or (
            "Do not rely on this copy. Download it again, or give an earlier commit as --revision. "
            "If it is yours, undo the change or release it again."
        )
    if claim and claim.ok is False:
        causes.append(f"The score that {result.model} claims was not reproduced.")
        harder = "If these photos are harder than the claim's, that explains it. Give the claim's own as --dataset."
        remedy = remedy or (harder if claim.measured and not claim.same_photos else claims.REMEDY)
    failure = CheckError(" ".join(causes), remedy).failure() if remedy else None
    found = {"release": checks, "claim": claim, "not_shown": _not_shown(release, result, claim)}
    return result.model_copy(update=found | {"ok": not failure, "error": failure})


def _not_shown(release: Published, result: Audit, claim: ClaimCheck | None) -> tuple[str, ...]:
    """Return what even a pass leaves open, each in words that follow "not shown"."""
    gaps = [f"who made the release: anyone can rewrite {MANIFEST} with its hashes and checksum, which is no signature"]
    if not result.source and release.manifest.format != "ncnn":
        gaps.append("that the weights are their source's, which --against SOURCE checks")
    if release.manifest.evaluate and not (claim and claim.same_photos):
        gaps.append("that these weights earn the claimed score, which --dataset with the claim's own photos checks")
    if any(export.metrics for export in release.manifest.export or ()):
        gaps.append("that the exports earn the scores on the card, which `evaluate --export FORMAT` measures")
    return tuple(gaps)
