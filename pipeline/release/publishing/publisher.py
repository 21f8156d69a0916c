"""Look at the repo, commit what is missing, and after any doubt look again."""

from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import constants

from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, InputError, MovedError, RefusedError, ServiceError
from pipeline.core.filenames import CARD
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.hub import client, destination, licences, upload
from pipeline.hub.destination import Head
from pipeline.release.publishing import access, rules, update
from pipeline.release.publishing.access import Account
from pipeline.release.publishing.update import Update
from pipeline.release.records import Changes, Delivery, Destination, Published
from pipeline.release.stored import Release

DRY_RUN = "this is a dry run"


def deliver(release: Release, target: Destination, cache: Cache, account: Account) -> Delivery:
    release = release.named(target.repo)
    if target.dry_run:
        return Delivery(changes=_preview(release, target, account), published=None)

    require_publishable(release)
    push = _Push(release, target)
    published, done = client.call(f"commit to {target.repo}", push.attempt)
    # Also when nothing changed, or a rerun would pass a commit that failed here. A commit is immutable,
    # so one success is enough.
    key = [published.url, published.commit, done.hashes]
    cache.step("read-back", key, Record, lambda work: _read_back(work, published, done.hashes))
    if target.tag:
        published = _tag(release, published, target.tag)
    return Delivery(changes=push.sent[-1].changes if push.sent else done.changes, published=published)


def _preview(release: Release, target: Destination, account: Account) -> Changes:
    """Return what a push would change, and why it would be refused. It asks all that a push asks before it writes."""
    try:
        main = destination.head(target.repo)
    except MovedError as error:
        return Changes(repo=target.repo, added=(), changed=(), removed=(), refusal=str(error))
    head, _, planned = _next_step(release, target, main)
    try:
        require_publishable(release)
        _require_harmless(release, target, head, planned)
        if client.may_write():
            access.require_write(target, main, account)
    except (CheckError, InputError, RefusedError) as error:
        return planned.changes.model_copy(update={"refusal": str(error)})
    return planned.changes


def _next_step(release: Release, target: Destination, main: Head | None) -> tuple[Head | None, int | None, Update]:
    """The head to commit on, the pull request that it belongs to, and the commit."""
    planned = update.plan(release, target.repo, main)
    if main and target.pr and not planned.is_empty and (number := destination.pull_request(target.repo, target.author)):
        head = destination.head(target.repo, f"refs/pr/{number}")
        return head, number, update.plan(release, target.repo, head)
    return main, None, planned


def require_publishable(release: Release) -> None:
    """Raise if no repo may take the release."""
    release.require_claim()
    rules.require_labels(release.document["source"].get("notes", ()))
    licences.require_valid(release.license)


def warn_if_unpublishable(release: Release) -> None:
    """Give a dry run's verdict where there is no destination to report on."""
    try:
        require_publishable(release)
    except (CheckError, InputError) as error:
        log.warning("A push would be refused. %s", error)


def _require_harmless(release: Release, target: Destination, head: Head | None, planned: Update) -> None:
    rules.require_licence(release.license, rules.audience(target, head))
    rules.require_fitting(target, head, release.identity, release.files)
    rules.require_consent(target, planned.foreign)
    if head and target.tag and destination.has_tag(target.repo, target.tag):
        _tagged_commit(release, target.repo, target.tag, head.commit if planned.is_empty else None)
    if isinstance(card := planned.write.get(CARD), bytes):
        destination.validate_card(card)


@dataclass
class _Push:
    release: Release
    target: Destination
    sent: list[Update] = field(default_factory=list)  # any of them may have landed

    def attempt(self) -> tuple[Published, Update]:
        release, target = self.release, self.target
        if not (main := destination.head(target.repo)):
            _require_harmless(release, target, None, update.plan(release, target.repo, None))  # so no empty repo stays
            main = access.create(target)
        head, number, planned = _next_step(release, target, main)
        if not head:
            raise ServiceError(f"{target.repo} is gone.", "Run the command again.")
        _require_harmless(release, target, head, planned)

        commit = head.commit
        if not planned.is_empty:
            self.sent.append(planned)
            opens = target.pr and not number
            message = (destination.PULL_REQUEST_TITLE if opens else "") + release.title
            revision = f"refs/pr/{number}" if number else None
            done = upload.commit(
                head, planned.write, planned.changes.removed, message, revision=revision, create_pr=opens
            )
            commit, number = done.oid, number or done.pr_num
            # No parent guards the opening of a pull request: a slow earlier attempt or another job may have been first.
            if opens and number and (first := destination.pull_request(target.repo, target.author) or number) < number:
                upload.close_pull_request(target.repo, number, f"A duplicate of #{first}.")
                return self.attempt()

        url = f"{constants.ENDPOINT}/{target.repo}"
        return Published(
            repo=target.repo,
            commit=commit,
            url=f"{url}/discussions/{number}" if number else url,
            private=main.audience == "private",
            changed=bool(self.sent),
            pull_request=number,
        ), planned


def _tag(release: Release, published: Published, tag: str) -> Published:
    if not destination.has_tag(published.repo, tag):
        upload.tag(published.repo, tag, published.commit)
    commit = _tagged_commit(release, published.repo, tag, published.commit)
    return published.model_copy(update={"tag": tag, "commit": commit})


def _tagged_commit(release: Release, repo: str, tag: str, holding: str | None) -> str:
    """`holding` is a commit with the release. The tag may be on an earlier one, from before a maintainer's edit."""
    tagged = destination.head(repo, tag)
    if tagged and holding and (tagged.commit == holding or update.plan(release, repo, tagged).is_empty):
        return tagged.commit
    raise rules.tag_taken(repo, tag, tagged)


def _read_back(work: Path, published: Published, hashes: dict[str, str]) -> Record:
    """Download the commit's files and compare. The Hub's listing would only repeat the hashes that we sent."""
    log.info("  reading the commit back")
    served = destination.served_hashes(published.repo, published.commit, list(hashes))
    if wrong := [name for name in hashes if served[name] != hashes[name]]:
        raise CheckError(
            f"Commit {published.commit} of {published.repo} does not hold the verified bytes of {', '.join(wrong)}.",
            "Do not use that commit. Delete these files on the Hub, then run the command again.",
        )
    return Record()
