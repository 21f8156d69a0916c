"""Expand a list of sources into jobs, and release each one even if others fail."""

import glob
import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline import recipe
from pipeline.commands import listing
from pipeline.commands.attempts import failed, load
from pipeline.commands.early_download import EarlyDownload
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, InputError, QuotaError, reporting_file_errors
from pipeline.core.progress import log
from pipeline.hub import download
from pipeline.recipe import Recipe
from pipeline.release.publishing import access
from pipeline.sources import addresses, resolving
from pipeline.stages import preflight, runner
from pipeline.stages.records import Result


class Job(NamedTuple):
    """A job is one model to release, with its settings."""

    source: str  # the user's argument, or one match of a glob
    name: str  # the model; it differs from `source` where that is a recipe
    recipe: Recipe

    @property
    def label(self) -> str:
        """Return a name that is unique among jobs and safe to use as a file name."""
        digest = hashlib.sha256(self.recipe.model_dump_json().encode()).hexdigest()
        return re.sub(r"[^\w.-]", "_", download.redact_url(self.name)) + f"-{digest[:8]}"


class _Claim(NamedTuple):
    """A claim records that a job will write to a folder or a repo."""

    job: Job
    release: str  # the same for two spellings of one source with the same settings
    option: str  # `--out` or `--repo`
    place: str  # the folder or the repo


def job(source: str, files: Sequence[Path], flags: Mapping[str, object]) -> Job:
    """Return the job for one source. A source that is a recipe is layered over `files`, and must name a model."""
    if not source.lower().endswith(recipe.SUFFIXES):
        return Job(source, source, load(files, flags))
    settings = load([*files, Path(source)], flags)
    if not settings.source:
        raise InputError(
            f"{source} names no model.", "Add `source: <timm name or repo>`, or pass the file as --config."
        )
    return Job(source, settings.source, settings)


def expand(source: str) -> list[str]:
    """Return the recipes or timm tags that a glob matches. Any other source stands for itself."""
    if not set(source).intersection("*?[") or Path(source).exists() or "://" in source:
        return [source]
    if source.lower().endswith(recipe.SUFFIXES):
        if found := sorted(glob.glob(os.path.expanduser(source), recursive=True)):  # noqa: PTH111, PTH207
            return found
        raise InputError(f"No recipe matches {source}.", "Paths are relative to the working directory.")

    with reporting_file_errors(), housekeeping.in_use():
        return listing.matching(source, Cache())


def jobs(sources: Iterable[str], files: Sequence[Path], flags: Mapping[str, object]) -> tuple[list[Job], list[Result]]:
    """Return the jobs that can start, without duplicates, and a failed result for each source that cannot."""
    by_label: dict[str, Job] = {}
    failures = []
    for pattern in sources:
        try:
            expanded = expand(pattern)
        except HubshipError as error:
            failures.append(failed(pattern, error))
            continue
        for source in expanded:
            try:
                new_job = job(source, files, flags)
                by_label.setdefault(new_job.label, new_job)
            except HubshipError as error:
                failures.append(failed(source, error))

    repos = {label: repo_of(job) for label, job in by_label.items()}
    uses = Counter(repo.lower() for repo in repos.values() if repo)
    for label, repo in repos.items():
        if repo and uses[repo.lower()] > 1:
            clash = InputError(
                f"Several sources would replace each other in {repo}.", "Give each its own repo, or use --repo NS/."
            )
            failures.append(failed(by_label.pop(label).source, clash))
    return list(by_label.values()), failures


def repo_of(job: Job) -> str | None:
    """Return the repo that a job's settings name, if any. A bare namespace, `NS/`, gets the release's name."""
    repo = job.recipe.publish.repo
    return repo + addresses.release_name(job.name) if repo and repo.endswith("/") else repo


def release(
    jobs: Sequence[Job], *, until: str | None, refresh: bool, ray: str | None
) -> Generator[Callable[[], Result]]:
    """Yield, for each job in turn, a function that returns its result or raises its failure.

    Jobs that would overwrite each other fail. Once a quota is spent, so does every later job that would push.
    Without Ray, each job's weights are downloaded while the job before it computes.
    """
    account = access.account()
    clashes = _clashes(jobs, until, account) if len(jobs) > 1 else {}
    quota_errors: list[QuotaError] = []

    def guarded[T](job: Job, attempt: Callable[[], T]) -> T:
        if job.label in clashes:
            raise clashes[job.label]
        if quota_errors and preflight.pushes(job.recipe, until):
            raise QuotaError(f"Skipped, since a quota is used up. {quota_errors[0].cause}", quota_errors[0].remedy)
        try:
            return attempt()
        except QuotaError as error:
            quota_errors.append(error)
            raise

    if ray and jobs:
        from pipeline.commands.cluster import driver

        start = partial(runner.start, account=account, until=until, refresh=refresh, device="auto")
        starts = [partial(guarded, job, partial(start, job.name, job.recipe)) for job in jobs]
        with closing(driver.release(starts, ray)) as finishes:
            for job, finish in zip(jobs, finishes, strict=True):
                yield partial(guarded, job, finish)
        return
    downloads = [EarlyDownload(job.name, job.recipe, until) for job in jobs]

    def download_early(index: int) -> None:
        if index < len(jobs):
            with suppress(InputError, QuotaError):  # The job is refused again when its turn comes.
                guarded(jobs[index], downloads[index].start)

    try:
        for index, job in enumerate(jobs):
            if len(jobs) > 1:
                log.info("\n%d of %d: %s", index + 1, len(jobs), download.redact_url(job.source))
            attempt = partial(runner.release, job.name, job.recipe, account, until=until, refresh=refresh)
            yield partial(guarded, job, partial(attempt, once_fetched=partial(download_early, index + 1)))
            downloads[index].stop()  # It may still be running if the job failed.
    finally:
        for early in downloads:
            early.stop()


def _clashes(jobs: Sequence[Job], until: str | None, account: access.Account) -> dict[str, InputError]:
    """Return the error of each job, by its label, whose release would replace another one's."""
    if until not in (None, "card", "publish"):
        return {}
    claims: dict[str, list[_Claim]] = defaultdict(list)
    with reporting_file_errors(), housekeeping.in_use():
        for job in jobs:
            with suppress(HubshipError, OSError):  # The job reports such an error when it runs.
                source, settings = resolving.identify(job.name, job.recipe, Cache()), job.recipe
                release_key = Cache.key([source, settings.model_dump(exclude={"source", "out", "publish"})])
                places = {"--out": str(Path(settings.out).expanduser().resolve() / source.name)}
                if preflight.pushes(job.recipe, until):
                    places["--repo"] = access.repo_for(settings.publish, source.name, account)
                for option, place in places.items():  # The Hub and macOS both ignore case.
                    claims[place.casefold()].append(_Claim(job, release_key, option, place))
    return {
        claim.job.label: InputError(
            f"{' and '.join(download.redact_url(other.job.source) for other in rivals[:3])} "
            f"would replace each other in {claim.place}.",
            f"Rename one, or give each its own {claim.option}, in a recipe or in a separate command.",
        )
        for rivals in claims.values()
        if len({claim.release for claim in rivals}) > 1
        for claim in rivals
    }
