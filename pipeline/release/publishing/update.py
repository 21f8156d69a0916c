"""Plans the commit that would make a repo hold a release."""

from dataclasses import dataclass

from pipeline.core.filenames import CARD
from pipeline.core.files import File
from pipeline.hub.destination import Head
from pipeline.release import manifest
from pipeline.release.publishing import card_merge, rules
from pipeline.release.records import Changes
from pipeline.release.schema import listed_hashes
from pipeline.release.stored import Release


@dataclass(frozen=True)
class Update:
    """An `Update` is a planned commit: the files to write, and what that changes in the repo."""

    write: dict[str, File | bytes]
    changes: Changes
    foreign: list[str]  # other people's files and card edits that the commit would replace
    hashes: dict[str, str]  # the hash that each file of the release has after the commit
    description: str = ""  # of the commit, and of its pull request

    @property
    def is_empty(self) -> bool:
        """Return whether the repo already holds the release, so that there is nothing to commit."""
        return not (self.write or self.changes.removed)


def plan(release: Release, repo: str, head: Head | None) -> Update:
    """Return the commit that turns `head` into the release. `head` is None if the repo does not exist yet.

    If someone else wrote or edited the repo's card, their text is merged into the new card.
    """
    head = head or Head(repo, "", "private", {})
    recorded = listed_hashes(head.manifest)  # what the previous release published
    current = head.hashes({*release.files, *recorded})

    card, conflicts = release.card, list[str]()
    if CARD in current and current[CARD] != recorded.get(CARD):
        card, conflicts = card_merge.merge(manifest.outline_in(head.manifest), head.content(CARD), release.card)
    files = release.files | {CARD: card}
    hashes = {name: manifest.sha256(content) for name, content in files.items()}
    write = {name: content for name, content in sorted(files.items()) if current.get(name) != hashes[name]}

    foreign = {name for name in write.keys() & current.keys() - {CARD} if current[name] != recorded.get(name)}
    if write.keys() & rules.OUR_WEIGHTS:
        foreign.update(rules.foreign_weights(head))
    changes = Changes(
        repo=repo,
        added=tuple(name for name in write if name not in current),
        changed=tuple(name for name in write if name in current),
        # A file of the previous release that someone has edited is now theirs, so it stays.
        removed=tuple(sorted(name for name in recorded if name not in files and current.get(name) == recorded[name])),
    )
    return Update(write, changes, [*sorted(foreign), *(f"in {CARD}, {conflict}" for conflict in conflicts)], hashes)
