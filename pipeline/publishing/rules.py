"""What may not be published where. `run` asks before its long work, and every push asks again."""

from collections.abc import Sequence

from pipeline.errors import CheckError
from pipeline.hub.destination import Head
from pipeline.recipe import Card
from pipeline.records import NCNN_BIN, PLACEHOLDERS, WEIGHTS, Audience, Destination, License, listed_hashes

OUR_WEIGHTS = (WEIGHTS, NCNN_BIN)
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".keras", ".msgpack")


def audience(target: Destination, head: Head | None) -> Audience:
    """Who will see the release. A repo's visibility is never changed."""
    if not head:
        return "public" if target.public else "private"
    if target.public is False and head.audience != "private":
        raise CheckError(
            f"The release is to be private, but {target.repo} is public.",
            "Make the repo private on the Hub, choose another --repo, or give --public.",
        )
    return head.audience


def licence(stated: License, given: Card) -> License:
    """The user's, or else the source's. The source's terms stay either way."""
    if given.license is None or (given.license == stated.id and not given.license_name):
        return stated
    return stated.model_copy(update={"id": given.license, "name": given.license_name, "link": given.license_link})


def require_licence(license: License, seen_by: Audience) -> None:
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
    if PLACEHOLDERS in notes:
        raise CheckError(
            "The release's classes have no names, only placeholders such as LABEL_0.",
            "Give `run` a names file or the training folder as --labels, or --labels none to publish it without.",
        )


def foreign_weights(head: Head, manifest: bytes) -> list[str]:
    """Weights that a release would replace or stand in front of, and that no earlier release put there."""
    if ours := listed_hashes(manifest):
        return [name for name, sha256 in head.hashes(OUR_WEIGHTS).items() if sha256 != ours.get(name)]
    return [name for name in head.files if "/" not in name and name.endswith(_WEIGHT_SUFFIXES)]


def require_consent(target: Destination, foreign: Sequence[str]) -> None:
    if foreign and not (target.pr or target.replace):
        raise CheckError(
            f"The release would replace what hubship did not publish in {target.repo}: {'; '.join(foreign)}.",
            "Propose it with --pr, insist with --replace, or choose another --repo.",
        )
