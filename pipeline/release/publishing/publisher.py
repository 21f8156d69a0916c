"""Pushes a release: inspects the repo, commits what is missing, and after any doubt inspects it again."""

from dataclasses import replace

from huggingface_hub import constants

from pipeline.core.cache import Cache
from pipeline.core.errors import CheckError, InputError, MovedError, RefusedError, ServiceError
from pipeline.core.filenames import CARD
from pipeline.core.progress import log
from pipeline.core.records import Record
from pipeline.hub import client, destination, licences, upload
from pipeline.hub.destination import Head
from pipeline.release.publishing import access, assumptions, collection, description, rules, succession, update
from pipeline.release.publishing.access import Account
from pipeline.release.publishing.update import Update
from pipeline.release.records import Changes, Delivery, Destination, Published
from pipeline.release.stored import Release

DRY_RUN = "this is a dry run"


def deliver(release: Release, target: Destination, cache: Cache, account: Account) -> Delivery:
    """Publish the release, read the commit back and tag it if asked. In a dry run, only report what would change."""
    release = release.named(target.repo)
    if target.dry_run:
        return Delivery(changes=_preview(release, target, account), published=None)

    require_publishable(release)
    sent: list[Update] = []
    published, applied = client.call(f"commit to {target.repo}", lambda: _attempt(release, target, sent))
    # Read back even if nothing changed, or a rerun would accept a commit that failed this check before.
    # A commit is immutable, so a success is cached.
    key = [published.url, published.commit, applied.hashes]
    cache.step("read-back", key, Record, lambda work: _read_back(published, applied.hashes))
    if target.tag:
        published = _tag(release, published, target.tag)
    published = collection.add(published, target)
    return Delivery(changes=sent[-1].changes if sent else applied.changes, published=published)


def _preview(release: Release, target: Destination, account: Account) -> Changes:
    """Return what a push would change, and why it would be refused, if so. Make every check that precedes a write."""
    try:
        main = destination.head(target.repo)
    except MovedError as error:
        return Changes(repo=target.repo, added=(), changed=(), removed=(), refusal=str(error))
    head, _, planned = _plan_commit(release, target, main)
    try:
        require_publishable(release)
        _require_allowed(release, target, head, planned)
        if client.has_write_credentials():
            access.require_write(target, main, account)
    except (CheckError, InputError, RefusedError) as error:
        return planned.changes.model_copy(update={"refusal": str(error)})
    return planned.changes


def _plan_commit(release: Release, target: Destination, main: Head | None) -> tuple[Head | None, int | None, Update]:
    """Return the head to commit on, the number of the open pull request that it belongs to, and the commit.

    The release is always compared with `main`, which is what consumers get and what a merge would replace.
    """
    planned = update.plan(release, target.repo, main)
    if planned.is_empty:
        return main, None, planned
    compared = {"succession": succession.of(release, main)}
    changes = planned.changes.model_copy(update=compared)
    planned = replace(planned, changes=changes, description=description.markdown(changes))
    if main and target.pr and (number := destination.pull_request(target.repo, target.author)):
        head = destination.head(target.repo, f"refs/pr/{number}")
        on_top = update.plan(release, target.repo, head)
        changes = on_top.changes.model_copy(update=compared)
        return head, number, replace(on_top, changes=changes, description=planned.description)
    return main, None, planned


def require_publishable(release: Release) -> None:
    """Raise if the release may not be published to any repo."""
    release.require_claim()
    rules.require_labels(release.manifest.source.notes)
    assumptions.require_evidence(release.manifest.source.assumptions)
    licences.require_valid(release.license)


def warn_if_unpublishable(release: Release) -> None:
    """Warn if any push of the release would be refused. This serves a dry run that has no destination."""
    try:
        require_publishable(release)
    except (CheckError, InputError) as error:
        log.warning("A push would be refused. %s", error)


def _require_allowed(
    release: Release, target: Destination, head: Head | None, planned: Update, accepted_card: bytes | None = None
) -> None:
    """Raise if the planned commit breaks a publishing rule, the tag is taken, or the Hub rejects the card.

    `accepted_card` is a card that the Hub has just accepted, so it need not be asked about that one again.
    """
    rules.require_licence(release.license, rules.audience(target, head))
    rules.require_right_repo(target, head, release.identity, release.files)
    rules.require_consent(target, planned.foreign)
    if head and target.tag and destination.has_tag(target.repo, target.tag):
        _tagged_commit(release, target.repo, target.tag, head.commit if planned.is_empty else None)
    if isinstance(card := planned.write.get(CARD), bytes) and card != accepted_card:
        destination.validate_card(card)
    succession.require_no_regression(target, planned.changes)


def _attempt(release: Release, target: Destination, sent: list[Update]) -> tuple[Published, Update]:
    """Commit whatever the repo lacks of the release, and return the outcome and the plan that led to it.

    This is safe to repeat, because every attempt starts from the repo's current state. Each commit is appended
    to `sent` before it is tried, because even a failed one may have landed.
    """
    accepted_card = None
    if not (main := destination.head(target.repo)):
        # Check before creating the repo, so that a refusal leaves no empty one behind.
        _require_allowed(release, target, None, update.plan(release, target.repo, None))
        accepted_card = release.card
        main = access.create(target)
    head, pr_number, planned = _plan_commit(release, target, main)
    if not head:
        raise ServiceError(f"{target.repo} disappeared during the push.", "Run the command again.")
    _require_allowed(release, target, head, planned, accepted_card)

    commit, updates_pr = head.commit, pr_number
    if not planned.is_empty:
        sent.append(planned)
        opens_pr = target.pr and not pr_number
        message = (destination.PULL_REQUEST_PREFIX if opens_pr else "") + release.title
        revision = f"refs/pr/{pr_number}" if pr_number else None
        info = upload.commit(
            head,
            planned.write,
            planned.changes.removed,
            message,
            description=planned.description,
            revision=revision,
            create_pr=opens_pr,
        )
        commit, pr_number = info.oid, pr_number or info.pr_num
        # The parent commit does not stop a second pull request from being opened, and a slow earlier attempt
        # or another job may have been first.
        oldest = destination.pull_request(target.repo, target.author) if opens_pr and pr_number else None
        if oldest and pr_number and oldest < pr_number:
            upload.close_pull_request(target.repo, pr_number, f"A duplicate of #{oldest}.")
            return _attempt(release, target, sent)

    if updates_pr and sent:
        _describe_again(target.repo, updates_pr, planned.description)

    url = f"{constants.ENDPOINT}/{target.repo}"
    return Published(
        repo=target.repo,
        commit=commit,
        url=f"{url}/discussions/{pr_number}" if pr_number else url,
        private=main.audience == "private",
        changed=bool(sent),
        pull_request=pr_number,
    ), planned


def _describe_again(repo: str, number: int, text: str) -> None:
    """Make the description of an updated pull request that of its new release. The release is there either way."""
    try:
        upload.describe_pull_request(repo, number, text)
    except ServiceError as error:
        log.warning("The pull request's description is out of date; its last commit has the new one. %s", error.cause)


def _tag(release: Release, published: Published, tag: str) -> Published:
    """Tag the published commit unless the tag exists, and return `published` with the tag and the commit it is on."""
    if not destination.has_tag(published.repo, tag):
        upload.tag(published.repo, tag, published.commit)
    commit = _tagged_commit(release, published.repo, tag, published.commit)
    return published.model_copy(update={"tag": tag, "commit": commit})


def _tagged_commit(release: Release, repo: str, tag: str, release_commit: str | None) -> str:
    """Return the commit that the tag is on, or raise if that commit does not hold the release.

    `release_commit` is a commit known to hold the release, or None if there is none yet. The tag may be on an earlier
    commit that also holds it, from before a maintainer's edit.
    """
    tagged = destination.head(repo, tag)
    if tagged and release_commit and (tagged.commit == release_commit or update.plan(release, repo, tagged).is_empty):
        return tagged.commit
    raise rules.tag_taken(repo, tag, tagged)


def _read_back(published: Published, hashes: dict[str, str]) -> Record:
    """Download the commit's files, and raise unless they have these hashes.

    The Hub's file listing would not do, because it only repeats the hashes that were sent.
    """
    log.info("  reading the commit back")
    served = destination.served_hashes(published.repo, published.commit, list(hashes))
    if wrong := [name for name in hashes if served[name] != hashes[name]]:
        raise CheckError(
            f"Commit {published.commit} of {published.repo} does not hold the verified bytes of {', '.join(wrong)}.",
            "Do not use that commit. Delete these files on the Hub, then run the command again.",
        )
    return Record()
