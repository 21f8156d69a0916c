"""Everything that can fail before the long work, the quickest first."""

from dataclasses import dataclass
from pathlib import Path

from pipeline.hub import client, destination, download
from pipeline.photos import catalog, selection
from pipeline.progress import log
from pipeline.publishing import access, publisher, rules
from pipeline.recipe import Recipe
from pipeline.records import Audience, Dataset, Destination, Output, Record, Sample, Source, TimmTag
from pipeline.release import folder
from pipeline.workdir import Cache


@dataclass(frozen=True)
class Plan:
    source: Source
    sample: Sample | None
    output: Output
    destination: Destination | None
    audience: Audience  # who will see the release
    skipped: dict[str, str]  # stage to reason


def plan(
    name: str, recipe: Recipe, cache: Cache, skipped: dict[str, str], account: access.Account, device: str
) -> Plan:
    """`skipped` holds the stages that the caller has already ruled out. `device` is what this machine must have."""
    skipped = _skipped_by(recipe) | skipped
    pushing = "publish" not in skipped and not recipe.publish.dry_run
    if pushing:
        access.require_token(recipe.publish)

    dataset = None if "evaluate" in skipped else locate_dataset(recipe, cache)
    if dataset and pushing and (at_most := _at_most(dataset, recipe)):
        recipe.evaluate.require_claim(at_most, dataset.name)

    with recipe.blaming("source" if name == recipe.source else ""):
        tag = cache.step("resolve", name, TimmTag, lambda work: _resolve(name))
    if device.startswith("cuda"):
        cache.step("device", device, Record, lambda work: _require_device(device))
    path = Path(recipe.out).expanduser().absolute() / tag.name
    if "card" not in skipped:
        folder.require_writable(path)
    source = Source(**dict(tag), revision=download.pin(tag.repo, recipe.fetch.revision))
    log.info("source: %s is %s at commit %s", name, source.name, source.revision)

    target = access.locate(recipe.publish, source.name, account) if pushing or recipe.publish.repo else None
    audience = _require_welcome(target, account) if target and pushing else "private"

    sample = choose_photos(dataset, recipe, cache) if dataset else None  # last, since it may download shards
    if sample:
        if pushing:
            recipe.evaluate.require_claim(sample.size, sample.dataset.name)
        cache.step("screen", [sample, tag.label_set], Record, lambda work: _screen(sample, tag.label_set))
    return Plan(source, sample, Output(folder=path, repo=target.repo if target else None), target, audience, skipped)


def _require_welcome(target: Destination, account: access.Account) -> Audience:
    head = destination.head(target.repo)
    access.require_write(target, head, account)
    if head:
        rules.require_consent(target, rules.foreign_weights(head, head.manifest()))
    return rules.audience(target, head)


def _skipped_by(recipe: Recipe) -> dict[str, str]:
    skipped = {"evaluate": "no accuracy is claimed"} if recipe.evaluate.skip else {}
    if recipe.publish.dry_run:
        if not recipe.publish.repo:  # else the stage says what would change
            skipped["publish"] = publisher.DRY_RUN
    elif not recipe.publish.repo and not client.may_write():
        skipped["publish"] = "there is no token and no --repo"
    return skipped


def _at_most(dataset: Dataset, recipe: Recipe) -> int | None:
    return min((size for size in (dataset.images, recipe.evaluate.limit) if isinstance(size, int)), default=None)


def locate_dataset(recipe: Recipe, cache: Cache) -> Dataset:
    with recipe.blaming("evaluate.dataset"):
        return catalog.locate(recipe.evaluate, cache)


def choose_photos(dataset: Dataset, recipe: Recipe, cache: Cache) -> Sample:
    limit, seed = recipe.evaluate.limit, recipe.evaluate.seed
    sample = cache.step(
        "photos", [dataset, limit, seed], Sample, lambda work: selection.select(work, dataset, limit, seed)
    )
    log.info("dataset: %d photos of %s", sample.size, dataset.name)
    return sample


# These need torch, so they are cached like a stage, and import it only when they run.


def _resolve(name: str) -> TimmTag:
    log.info("resolve ...")
    from pipeline.sources import timm_model

    return timm_model.resolve(name)


def _require_device(device: str) -> Record:
    from pipeline.models import devices

    devices.choose(device)
    return Record()


def _screen(sample: Sample, label_set: str) -> Record:
    """What can be known of the photos without decoding them."""
    from pipeline.evaluation import classes, decoding
    from pipeline.models import labels

    classes.match(sample, labels.display_names(label_set), label_set)
    if sample.dataset.kind == "folder" and sample.dataset.path:
        for photo in selection.photos_of(sample):
            decoding.check_header(photo.id, sample.dataset.path / photo.file)
    return Record()
