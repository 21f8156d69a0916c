"""Everything that can fail before the long work, the quickest first."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import InputError
from pipeline.hub import client, download, upload
from pipeline.photos import catalog, selection
from pipeline.progress import log
from pipeline.recipe import Recipe
from pipeline.records import Dataset, Destination, Output, Record, Sample, Source, TimmTag
from pipeline.release import folder
from pipeline.workdir import Cache


@dataclass(frozen=True)
class Plan:
    source: Source
    sample: Sample | None
    output: Output
    destination: Destination | None
    skipped: dict[str, str]  # stage to reason


def plan(name: str, recipe: Recipe, cache: Cache, skipped: dict[str, str]) -> Plan:
    """`skipped` holds the stages that the caller has already ruled out."""
    skipped = _skipped_by(recipe) | skipped
    pushing = "publish" not in skipped
    if pushing and not client.token():
        raise InputError(
            f"Pushing to {recipe.publish.repo} needs a Hub token, and there is none.",
            "Set HF_TOKEN or run `hf auth login`, or build locally with --dry-run.",
        )

    dataset = None if "evaluate" in skipped else catalog.locate(recipe.evaluate, cache)
    if dataset and pushing and (at_most := _at_most(dataset, recipe)):
        recipe.evaluate.require_claim(at_most, dataset.name)

    tag = cache.step("resolve", [name, recipe.device], TimmTag, lambda work: _resolve(name, recipe.device))
    path = Path(recipe.out).expanduser().absolute() / tag.name
    if "card" not in skipped:
        folder.require_writable(path)
    source = Source(**dict(tag), revision=download.pin(tag.repo, recipe.fetch.revision))
    log.info("source: %s is %s at commit %s", name, source.name, source.revision)

    repo = recipe.publish.repo
    account = upload.account() if pushing and not repo else None
    if account:
        repo = f"{account['name']}/"
    if repo and repo.endswith("/"):
        repo += source.name
    destination = Destination(repo=repo, public=recipe.publish.public) if pushing and repo else None
    if destination:
        upload.require_write(destination, account)
        log.info("destination: %s", repo)

    sample = choose_photos(dataset, recipe, cache) if dataset else None  # last, since it may download shards
    if sample:
        if pushing:
            recipe.evaluate.require_claim(sample.size, sample.dataset.name)
        cache.step("screen", [sample, tag.label_set], Record, lambda work: _screen(sample, tag.label_set))
    return Plan(source, sample, Output(folder=path, repo=repo), destination, skipped)


def _skipped_by(recipe: Recipe) -> dict[str, str]:
    skipped = {"evaluate": "no accuracy is claimed"} if recipe.evaluate.skip else {}
    if recipe.publish.dry_run:
        skipped["publish"] = "this is a dry run"
    elif not recipe.publish.repo and not client.token():
        skipped["publish"] = "there is no token and no --repo"
    return skipped


def _at_most(dataset: Dataset, recipe: Recipe) -> int | None:
    return min((size for size in (dataset.images, recipe.evaluate.limit) if isinstance(size, int)), default=None)


def choose_photos(dataset: Dataset, recipe: Recipe, cache: Cache) -> Sample:
    limit, seed = recipe.evaluate.limit, recipe.evaluate.seed
    sample = cache.step(
        "photos", [dataset, limit, seed], Sample, lambda work: selection.select(work, dataset, limit, seed)
    )
    log.info("dataset: %d photos of %s", sample.size, dataset.name)
    return sample


# These two need torch, so they are cached like a stage, and import it only when they run.


def _resolve(name: str, device: str) -> TimmTag:
    log.info("resolve ...")
    from pipeline.models import devices
    from pipeline.sources import timm_model

    devices.choose(device)
    return timm_model.resolve(name)


def _screen(sample: Sample, label_set: str) -> Record:
    """What can be known of the photos without decoding them."""
    from pipeline.evaluation import classes, decoding
    from pipeline.models import labels

    classes.match(sample, labels.display_names(label_set), label_set)
    if sample.dataset.kind == "folder" and sample.dataset.path:
        for photo in selection.photos_of(sample):
            decoding.check_header(photo.id, sample.dataset.path / photo.file)
    return Record()
