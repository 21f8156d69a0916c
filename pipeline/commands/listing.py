"""timm's pretrained tags, and the format that each gets. Imports torch only where the cache has no answer."""

import zlib
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline import recipe
from pipeline.commands.records import Listed
from pipeline.core.cache import Cache, versions
from pipeline.core.errors import InputError
from pipeline.core.records import Record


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


def _decide(names: list[str]) -> _Listing:
    import loky
    import timm

    # A worker takes seconds to import timm, and knows no model that a calling program has registered.
    workers = min(loky.cpu_count() - 1, 3) if len(names) > 1000 else 0
    built_in = [name for name in names if timm.models.model_entrypoint(name).__module__.startswith("timm.")]
    # By architecture, so that its tags share one build. This process has a head start, and takes a larger share.
    owners = {name: zlib.crc32(name.partition(".")[0].encode()) % (2 * workers + 3) // 2 for name in built_in}
    with loky.ProcessPoolExecutor(workers or 1) as pool:
        shares = [pool.submit(_listed, [name for name in built_in if owners[name] == n]) for n in range(workers)]
        found = _listed([name for name in names if owners.get(name, workers) >= workers])
        found |= {name: tag for share in shares for name, tag in share.result().items()}
    return _Listing(tags=[found[name] for name in names])


def _listed(names: list[str]) -> dict[str, Listed]:
    from pipeline.models import description

    defaults = recipe.load([], {}).configure
    choices = {name: description.format_of_tag(name, defaults) for name in names}
    return {name: Listed(name=name, format=one.format, reason=one.reason) for name, one in choices.items()}
