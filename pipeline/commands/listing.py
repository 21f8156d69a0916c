"""List timm's pretrained tags and their release formats. torch is imported only if the cache has no answer."""

import zlib
from fnmatch import fnmatchcase
from pathlib import Path

from pipeline import recipe
from pipeline.commands.records import Listed
from pipeline.core.cache import Cache, versions
from pipeline.core.errors import InputError
from pipeline.core.records import Record


class _Names(Record):
    """This is the cached list of all pretrained tags."""

    names: list[str]


class _Listing(Record):
    """This is the cached list of tags with their formats."""

    tags: list[Listed]


def matching(pattern: str, cache: Cache) -> list[str]:
    """Return the tags whose full name or architecture matches a glob. Raise if there are none."""
    glob = pattern.strip().lower().removeprefix("timm/")
    tags = cache.step("tags", None, _Names, _all_tags).names
    if found := [tag for tag in tags if fnmatchcase(tag, glob) or fnmatchcase(tag.partition(".")[0], glob)]:
        return found
    raise InputError(
        f"No pretrained model of timm {versions()['timm']} matches {pattern!r}.",
        f"Try a wider pattern, such as {'*' + glob.strip('*')[:4] + '*'!r}.",
    )


def formats(pattern: str, cache: Cache) -> list[Listed]:
    """Return each tag that matches a glob, with the format that it would be released in."""
    names, all_names = matching(pattern, cache), matching("*", cache)
    # The full listing is slow to compute, so a narrower pattern uses it only if it is cached already.
    listed = all_names if cache.holds("list", all_names, _Listing) else names
    listing = cache.step("list", listed, _Listing, lambda work: _choose_in_parallel(listed))
    wanted = set(names)
    return [tag for tag in listing.tags if tag.name in wanted]


def _all_tags(work: Path) -> _Names:
    import timm

    return _Names(names=timm.list_pretrained())


def _choose_in_parallel(names: list[str]) -> _Listing:
    """Choose the format of each tag, with the help of worker processes if there are many."""
    import loky
    import timm

    # A worker takes seconds to import timm, and knows no model that a calling program has registered.
    workers = min(loky.cpu_count() - 1, 3) if len(names) > 1000 else 0
    built_in = [name for name in names if timm.models.model_entrypoint(name).__module__.startswith("timm.")]
    # Tags are split by architecture, so that each is built once. This process takes the numbers from `workers` up,
    # which is a larger share, since it has a head start.
    worker_of = {name: zlib.crc32(name.partition(".")[0].encode()) % (2 * workers + 3) // 2 for name in built_in}
    with loky.ProcessPoolExecutor(workers or 1) as pool:
        futures = [
            pool.submit(_choose_formats, [name for name in built_in if worker_of[name] == n]) for n in range(workers)
        ]
        by_name = _choose_formats([name for name in names if worker_of.get(name, workers) >= workers])
        by_name |= {name: tag for future in futures for name, tag in future.result().items()}
    return _Listing(tags=[by_name[name] for name in names])


def _choose_formats(names: list[str]) -> dict[str, Listed]:
    from pipeline.models import description

    defaults = recipe.load([], {}).configure
    choices = {name: description.format_of_tag(name, defaults) for name in names}
    return {name: Listed(name=name, format=choice.format, reason=choice.reason) for name, choice in choices.items()}
