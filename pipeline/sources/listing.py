"""timm's pretrained tags, and the format that each gets. Imports torch only where the cache has no answer."""

import gc
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline import recipe
from pipeline.errors import InputError
from pipeline.records import Listed, Record
from pipeline.workdir import Cache, versions


class _Names(Record):
    names: list[str]


class _Listing(Record):
    tags: list[Listed]


def matching(pattern: str, cache: Cache) -> list[str]:
    """The tags that fit a glob, or whose architecture does."""
    glob = pattern.strip().lower().removeprefix("timm/")
    tags = cache.step("tags", None, _Names, _all_tags).names
    if found := [tag for tag in tags if fnmatchcase(tag, glob) or fnmatchcase(tag.partition(".")[0], glob)]:
        return found
    raise InputError(
        f"No pretrained model of timm {versions()['timm']} fits {pattern!r}.",
        f"Try a wider one, as in {'*' + glob.strip('*')[:4] + '*'!r}.",
    )


def formats(pattern: str, cache: Cache) -> list[Listed]:
    names, every = matching(pattern, cache), matching("*", cache)
    asked = every if cache.holds("list", every, _Listing) else names  # a few tags need not wait for all
    wanted = set(names)
    return [tag for tag in cache.step("list", asked, _Listing, lambda work: _decide(asked)).tags if tag.name in wanted]


def _all_tags(work: Path) -> _Names:
    import timm

    return _Names(names=timm.list_pretrained())


def _decide(names: Iterable[str]) -> _Listing:
    from pipeline.sources import description

    defaults = recipe.load([], {}).configure
    # Each model is thousands of short-lived objects, over which the collector would spend a sixth of the time.
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        choices = {name: description.of_tag(name, defaults) for name in names}
    finally:
        gc.set_threshold(*thresholds)
    return _Listing(tags=[Listed(name=name, format=one.format, reason=one.reason) for name, one in choices.items()])
