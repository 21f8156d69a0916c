"""Many sources: what they stand for, and releasing each whatever becomes of the others."""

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
from pipeline.core import housekeeping
from pipeline.core.cache import Cache
from pipeline.core.errors import HubshipError, InputError, QuotaError, UnexpectedError, reporting_file_errors
from pipeline.core.progress import log
from pipeline.hub import credentials, download
from pipeline.recipe import Recipe
from pipeline.release.publishing import access
from pipeline.sources import addresses, resolving
from pipeline.stages import preflight, runner
from pipeline.stages.records import Result


class Job(NamedTuple):
    source: str  # as it was given, or as a glob gave it
    name: str  # of the model
    recipe: Recipe

    @property
    def label(self) -> str:
        """Unique among jobs, and fit for a file's name."""
        digest = hashlib.sha256(self.recipe.model_dump_json().encode()).hexdigest()
        return re.sub(r"[^\w.-]", "_", download.redact_url(self.name)) + f"-{digest[:8]}"


class _Claim(NamedTuple):
    """A folder or repo that a job writes to."""

    job: Job
    release: str  # the same for two spellings of one source with the same settings
    option: str
    place: str


def load(files: Sequence[Path], flags: Mapping[str, object]) -> Recipe:
    settings = recipe.load(files, flags)
    if not settings.publish.repo and (trusted := credentials.trusted_repo()):
        return recipe.load(files, {**flags, "publish.repo": trusted})
    return settings


def job(source: str, files: Sequence[Path], flags: Mapping[str, object]) -> Job:
    if not source.lower().endswith(recipe.SUFFIXES):
        return Job(source, source, load(files, flags))
    settings = load([*files, Path(source)], flags)
    if not settings.source:
        raise InputError(
            f"{source} names no model.", "Add `source: <timm name or repo>`, or pass the file as --config."
        )
    return Job(source, settings.source, settings)


def expand(source: str) -> list[str]:
    """The recipes or timm tags that a glob stands for."""
    if not set(source).intersection("*?[") or Path(source).exists() or "://" in source:
        return [source]
    if source.lower().endswith(recipe.SUFFIXES):
        if found := sorted(glob.glob(os.path.expanduser(source), recursive=True)):  # noqa: PTH111, PTH207
            return found
        raise InputError(f"No recipe fits {source}.", "Paths are relative to the working directory.")

    with reporting_file_errors(), housekeeping.in_use():
        return listing.matching(source, Cache())


def jobs(sources: Iterable[str], files: Sequence[Path], flags: Mapping[str, object]) -> tuple[list[Job], list[Result]]:
    """Those that can start, each once, and the failures of the rest."""
    found: dict[str, Job] = {}
    failures = []
    for pattern in sources:
        try:
            expanded = expand(pattern)
        except HubshipError as error:
            failures.append(failed(pattern, error))
            continue
        for source in expanded:
            try:
                one = job(source, files, flags)
                found.setdefault(one.label, one)
            except HubshipError as error:
                failures.append(failed(source, error))

    repos = {key: repo_of(one) for key, one in found.items()}
    uses = Counter(repo.lower() for repo in repos.values() if repo)
    for key, repo in repos.items():
        if repo and uses[repo.lower()] > 1:
            clash = InputError(
                f"Several sources would replace each other in {repo}.", "Give each its own, or --repo NS/."
            )
            failures.append(failed(found.pop(key).source, clash))
    return list(found.values()), failures


def repo_of(one: Job) -> str | None:
    repo = one.recipe.publish.repo
    return repo + addresses.release_name(one.name) if repo and repo.endswith("/") else repo


def release(
    chosen: Sequence[Job], *, until: str | None, refresh: bool, ray: str | None
) -> Generator[Callable[[], Result]]:
    """For each job in turn, a function that returns its result or raises its failure."""
    account = access.account()
    clashes = _clashes(chosen, until, account) if len(chosen) > 1 else {}
    spent: list[QuotaError] = []

    def guarded[T](one: Job, attempt: Callable[[], T]) -> T:
        if one.label in clashes:
            raise clashes[one.label]
        if spent and preflight.pushes(one.recipe, until):
            raise QuotaError(f"Left out, since a quota is spent. {spent[0].cause}", spent[0].remedy)
        try:
            return attempt()
        except QuotaError as error:
            spent.append(error)
            raise

    if ray and chosen:
        from pipeline.commands.cluster import driver

        start = partial(runner.start, account=account, until=until, refresh=refresh, device="auto")
        starts = [partial(guarded, one, partial(start, one.name, one.recipe)) for one in chosen]
        with closing(driver.release(starts, ray)) as finishes:
            for one, finish in zip(chosen, finishes, strict=True):
                yield partial(guarded, one, finish)
        return
    for number, one in enumerate(chosen, 1):
        if len(chosen) > 1:
            log.info("\n%d of %d: %s", number, len(chosen), download.redact_url(one.source))
        attempt = partial(runner.release, one.name, one.recipe, account, until=until, refresh=refresh)
        yield partial(guarded, one, attempt)


def _clashes(chosen: Sequence[Job], until: str | None, account: access.Account) -> dict[str, InputError]:
    """Return the error of each job, by its label, whose release would replace another one's."""
    if until not in (None, "card", "publish"):
        return {}
    claims: dict[str, list[_Claim]] = defaultdict(list)
    with reporting_file_errors(), housekeeping.in_use():
        for one in chosen:
            with suppress(HubshipError, OSError):  # the job will report that itself
                found, settings = resolving.identify(one.name, one.recipe, Cache()), one.recipe
                made = Cache.key([found, settings.model_dump(exclude={"source", "out", "publish"})])
                places = {"--out": str(Path(settings.out).expanduser().resolve() / found.name)}
                if preflight.pushes(one.recipe, until):
                    places["--repo"] = access.repo_for(settings.publish, found.name, account)
                for option, place in places.items():
                    claims[place.casefold()].append(_Claim(one, made, option, place))  # as the Hub and macOS compare
    return {
        claim.job.label: InputError(
            f"{' and '.join(download.redact_url(other.job.source) for other in rivals[:3])} "
            f"would replace each other in {claim.place}.",
            f"Rename one, or give each its own {claim.option}, in a recipe or in a command of its own.",
        )
        for rivals in claims.values()
        if len({claim.release for claim in rivals}) > 1
        for claim in rivals
    }


def outcome(source: str, attempt: Callable[[], Result]) -> Result:
    try:
        return attempt()
    except HubshipError as error:
        return failed(source, error)
    except Exception as error:
        cause = f"Unexpected {type(error).__name__}: {credentials.redact(str(error))[:600]}"
        remedy = "Please report this. `pipeline.run` on this source alone shows the traceback."
        return failed(source, UnexpectedError(cause, remedy))


def failed(source: str, error: HubshipError) -> Result:
    return (
        error.result
        if isinstance(error.result, Result)
        else Result(ok=False, source=download.redact_url(source), error=error.failure())
    )
