"""Measure the score that a release claims, for `verify --dataset`, and set it beside the result of `evaluate`."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from pipeline.commands import evaluate
from pipeline.commands.records import Evaluation
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, InputError, MachineError, reporting_file_errors
from pipeline.core.filenames import MANIFEST
from pipeline.core.progress import log
from pipeline.evaluation import sampling
from pipeline.hub import download
from pipeline.recipe import Configure, Evaluate, Recipe, load
from pipeline.recipe.values import TARGETS
from pipeline.release.checking import claim, published
from pipeline.release.checking.published import Published
from pipeline.release.checking.records import ClaimCheck

REMEDY = "Do not rely on the claimed score. Ask the model's maintainers to release it again."


def measure(release: Published, recipe: Recipe, stated: Collection[str], cache: Cache) -> ClaimCheck:
    """Score the release on the recipe's dataset. What the user has not `stated` is as it was for the claim."""
    if not (score := release.manifest.evaluate):
        sampling.locate_dataset(recipe, cache)  # A mistyped dataset is still a mistake.
        return ClaimCheck(ok=None, detail="the release claims no score; `evaluate` measures one")
    settings = recipe.model_copy(
        update={
            "fetch": recipe.fetch.model_copy(update={"revision": None}),
            "configure": Configure.model_validate({"task": score.task}),
            "evaluate": _as_claimed(release, recipe, stated, cache),
        }
    )
    try:
        measured = evaluate.run(str(release.folder), settings, cache, label_set=None, predictions=None)
    except CheckError as error:
        return ClaimCheck(ok=False, detail=error.cause)
    return claim.compare(release, measured)


def _as_claimed(release: Published, recipe: Recipe, stated: Collection[str], cache: Cache) -> Evaluate:
    """Return the settings that draw the claim's photos, if the user's dataset holds them."""
    score, recorded = release.manifest.evaluate, release.manifest.recipe.get("evaluate")
    assert score
    recorded = recorded if isinstance(recorded, dict) else {}
    values = {"seed": score.seed, "split": score.split} | {
        key: recorded.get(key) for key in ("limit", "dataset_labels")
    }
    try:
        claimed = load([], {f"evaluate.{key}": value for key, value in values.items()}).evaluate
    except InputError as error:
        raise CheckError(f"{MANIFEST} does not say how its photos were drawn. {error.cause}", REMEDY) from error

    def taking(settings: Evaluate, *keys: str) -> Evaluate:
        return settings.model_copy(
            update={key: getattr(claimed, key) for key in keys if f"evaluate.{key}" not in stated}
        )

    # Only the revision of a dataset that the user named comes from the repo, and never a dataset or a path.
    changes: dict[str, Any] = {"expect_top1": None}
    named, option = recipe.evaluate.dataset, str(recorded.get("dataset")).partition("@")[0]
    if score.dataset_revision and named in (option, score.dataset_repo) and not Path(named).exists():
        changes["dataset"] = f"{named}@{score.dataset_revision}" if score.dataset_revision.isalnum() else named
    plain = taking(recipe.evaluate.model_copy(update=changes), "seed", "limit")
    try:
        dataset = sampling.locate_dataset(
            recipe.model_copy(update={"evaluate": (chosen := taking(plain, "split"))}), cache
        )
    except InputError:  # Another dataset need not have the claim's split.
        dataset = sampling.locate_dataset(recipe.model_copy(update={"evaluate": (chosen := plain)}), cache)
    return taking(chosen, "dataset_labels") if dataset.name == score.dataset or not dataset.class_names else chosen


def beside(result: Evaluation, recipe: Recipe, cache: Cache) -> Evaluation:
    """Return the result with the model's own claim, if that is about the same dataset.

    A claim that its own photos refute raises an error that carries the result.
    """
    if recipe.configure.resolution != "train" or result.forward in TARGETS:  # The claim is for the weights as they are.
        return result
    release = _release_of(result, cache)
    if not release or not (score := release.manifest.evaluate) or score.task != result.task:
        return result
    if score.fingerprint == result.fingerprint:
        found = claim.compare(release, result)
    elif score.dataset == result.dataset:
        detail = (
            f"it is for another choice of photos ({score.images:,}, seed {score.seed}), which `verify --dataset` draws"
        )
        found = ClaimCheck(ok=None, detail=detail, claimed=score.metrics, measured=result.metrics)
    else:
        return result
    result = result.model_copy(update={"claim": found})
    if found.ok is False:
        error = CheckError(
            f"The claim of {result.model} does not hold: {found.detail}.", f"`verify` shows what was changed. {REMEDY}"
        )
        error.result = result.model_copy(update={"ok": False, "error": error.failure()})
        raise error
    return result


def _release_of(result: Evaluation, cache: Cache) -> Published | None:
    """Return the claims of the scored model. A `release.json` that cannot be read does not spoil the score."""
    try:
        with reporting_file_errors(), housekeeping.in_use():
            if not result.revision:
                return published.in_folder(Path(result.model).expanduser(), only_claims=True)
            if download.is_repo_id(result.model):
                return published.on_hub(result.model, result.revision, cache, only_claims=True)
    except MachineError:
        raise
    except (CheckError, InputError) as error:
        log.warning("The score is not compared with the model's claim. %s", error.cause)
    return None
