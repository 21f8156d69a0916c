"""The commit that would make a repo hold a release."""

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
    write: dict[str, File | bytes]
    changes: Changes
    foreign: list[str]  # other people's work that it would replace
    hashes: dict[str, str]  # of the release's files afterwards

    @property
    def is_empty(self) -> bool:
        return not (self.write or self.changes.removed)


def plan(release: Release, repo: str, head: Head | None) -> Update:
    head = head or Head(repo, "", "private", {})
    previous = head.manifest
    ours = listed_hashes(previous)
    there = head.hashes({*release.files, *ours})

    card, clashes = release.card, list[str]()
    if CARD in there and there[CARD] != ours.get(CARD):
        card, clashes = card_merge.merge(manifest.outline_in(previous), head.content(CARD), release.card)
    files = release.files | {CARD: card}
    hashes = {name: manifest.sha256(content) for name, content in files.items()}
    write = {name: content for name, content in sorted(files.items()) if there.get(name) != hashes[name]}

    foreign = {name for name in write.keys() & there.keys() - {CARD} if there[name] != ours.get(name)}
    foreign.update(rules.foreign_weights(head) if write.keys() & rules.OUR_WEIGHTS else ())
    changes = Changes(
        repo=repo,
        added=tuple(name for name in write if name not in there),
        changed=tuple(name for name in write if name in there),
        # An edited file has become its editor's.
        removed=tuple(sorted(name for name in ours if name not in files and there.get(name) == ours[name])),
    )
    return Update(write, changes, [*sorted(foreign), *(f"in {CARD}, {clash}" for clash in clashes)], hashes)
