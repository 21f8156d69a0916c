"""Holds the rules on what may be published where. `run` checks them before its long work, and every push does again."""

from collections.abc import Iterable, Sequence

from pipeline.core.errors import CheckError
from pipeline.core.filenames import NCNN_BIN, WEIGHTS
from pipeline.hub import download, licences, upload
from pipeline.hub.destination import Head
from pipeline.hub.records import Audience, License
from pipeline.recipe import Card
from pipeline.release.identity import Identity
from pipeline.release.records import Destination
from pipeline.release.schema import listed_hashes
from pipeline.sources.records import PLACEHOLDERS

OUR_WEIGHTS = (WEIGHTS, NCNN_BIN)
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".keras", ".msgpack")


def audience(target: Destination, head: Head | None) -> Audience:
    """Return who will be able to see the release. Raise if it is to be private and the repo is not.

    hubship never changes the visibility of an existing repo.
    """
    if not head:
        return "public" if target.public else "private"
    if target.public is False and head.audience != "private":
        raise CheckError(
            f"The release is to be private, but {target.repo} is public.",
            "Make the repo private on the Hub, choose another --repo, or give --public.",
        )
    return head.audience


def effective_licence(stated: License, given: Card) -> License:
    """Return the licence that the user gave, or else the source's. The source's gating terms are kept either way."""
    if given.license is None or (given.license == stated.id and not given.license_name):
        return stated
    return stated.model_copy(update={"id": given.license, "name": given.license_name, "link": given.license_link})


def require_licence(license: License, seen_by: Audience) -> None:
    """Raise if the licence is invalid, or does not allow a release to this audience."""
    licences.require_valid(license)
    if seen_by != "private" and not license.id:
        raise CheckError(
            "The source states no licence, so the release cannot be public.",
            "Find out its licence and give it to `run` as --license, or release to a private repo.",
        )
    if seen_by == "public" and license.gated:
        raise CheckError(
            "The source is gated, and an open repo would hand it out without its terms.",
            "Release to a private repo, or turn on gated access in the destination's settings first.",
        )


def require_labels(notes: Sequence[str]) -> None:
    """Raise if the source's notes say that its classes have only placeholder names."""
    if PLACEHOLDERS in notes:
        raise CheckError(
            "The release's classes have no names, only placeholders such as LABEL_0.",
            "Give `run` a names file or the training folder as --labels, or --labels none to publish without names.",
        )


def require_right_repo(target: Destination, head: Head | None, ours: Identity, files: Iterable[str]) -> None:
    """Raise unless the repo is the right place for this model and its `.gitignore` admits all of `files`."""
    if target.repo.lower() == str(ours.repo).lower() and not (target.pr or target.replace):
        raise CheckError(
            f"The release would replace its own source in {target.repo}.",
            "Choose another --repo, propose it with --pr, or overwrite the source with --replace.",
        )
    if head and target.unnamed:
        _require_expected(target, head, ours)
    if head and (ignored := head.ignored(files)):
        raise upload.ignored_error(target.repo, ignored)


def _require_expected(target: Destination, head: Head, ours: Identity) -> None:
    """Raise if a repo that the user did not name holds another model, or would make private weights public."""
    existing, name_the_repo = Identity.in_manifest(head.manifest), f"give --repo {target.repo}"
    if existing:
        other_model = None if ours.is_same_model(existing) else str(existing)
    else:  # someone may have converted the same public model, so `require_consent` decides for those
        foreign = [] if ours.has_address else foreign_weights(head)
        other_model = foreign[0] if foreign and ours.weights.isdisjoint(head.hashes(foreign).values()) else None
    if other_model:
        raise CheckError(
            f"{target.repo} holds another model ({other_model}), and was not named as the destination.",
            f"If this is its next version, {name_the_repo}. Otherwise give another --repo NS/NAME.",
        )
    if head.audience != "private" and not target.public and not _is_public(ours):
        raise CheckError(
            f"{target.repo} is public, and was not named as the destination of your own weights.",
            f"To publish them there, {name_the_repo} or --public. Otherwise give another --repo NS/NAME.",
        )


def _is_public(source: Identity) -> bool:
    """Return whether the source is a Hub repo that anyone can see."""
    return bool(source.repo and download.is_repo_id(source.repo) and download.is_public(source.repo))


def tag_taken(repo: str, tag: str, tagged: Head | None) -> CheckError:
    """Return the error for a tag that is already on another commit."""
    return CheckError(
        f"The tag {tag} of {repo} is on another commit ({tagged.commit[:12] if tagged else 'unknown'}).",
        "A tag is never moved. Choose another --tag, or delete this one on the Hub.",
    )


def foreign_weights(head: Head) -> list[str]:
    """Return the weight files that hubship did not publish, and that a release would replace or shadow."""
    if published := listed_hashes(head.manifest):
        return [name for name, sha256 in head.hashes(OUR_WEIGHTS).items() if sha256 != published.get(name)]
    return [name for name in head.files if "/" not in name and name.endswith(_WEIGHT_SUFFIXES)]


def require_consent(target: Destination, foreign: Sequence[str]) -> None:
    """Raise if the push would replace other people's work, which `foreign` lists, without --pr or --replace."""
    if foreign and not (target.pr or target.replace):
        raise CheckError(
            f"The release would replace what hubship did not publish in {target.repo}: {'; '.join(foreign)}.",
            "Propose it with --pr, overwrite with --replace, or choose another --repo.",
        )
