"""Find the splits and the classes of photos that are sorted into folders, as the `datasets` library does."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from pipeline.core.errors import InputError
from pipeline.core.progress import log
from pipeline.core.text import printable_path
from pipeline.evaluation.photos import layout
from pipeline.evaluation.photos.records import Reading, parse_labels

type Parts = tuple[str, ...]  # a folder's path


def choose(files: Iterable[str], choice: layout.SplitChoice) -> tuple[str | None, list[str], list[Reading]]:
    """Return the split to score, its photos, and the readings of their folders, the likeliest first."""
    inside: dict[str, list[str]] = defaultdict(list)
    for name in files:
        inside[name.rpartition("/")[0]].append(name)
    if not inside:
        raise InputError(f"{choice.where} holds no photos, zip files or shards.", f"{layout.LAYOUT}.")
    paths = {folder: _parts(folder) for folder in inside}
    places = {} if choice.is_settled else _split_places(paths, choice.wanted)

    splits: dict[str | None, list[str]] = defaultdict(list)
    for folder, names in inside.items():
        splits[_split_at(paths[folder], places[folder], choice.wanted) if folder in places else None] += names
    if not places:
        splits = _by_file_name(splits[None], choice.wanted)
    elif None in splits and (
        layout.preference(min(splits, key=layout.preference)) < 2 or inside.keys() - places == {""}
    ):
        del splits[None]  # such as a preview beside the splits
    split, photos = choice.choose(splits)

    photos.sort()
    folders = {name.rpartition("/")[0] for name in photos}
    split_paths = {paths[folder][: places[folder] + 1] for folder in folders & places.keys()}
    outside = inside.keys() - places.keys() if places else set()
    if stray := next((folder for folder in sorted(outside) if paths[folder] in split_paths), None):
        raise choice.outside_error(inside[stray][0], "Move it into the folder of its class; no photo is skipped.")
    if outside:
        log.info("dataset: files outside its splits are left out, such as %s", printable_path(inside[min(outside)][0]))
    below = {folder: _without_split(paths[folder], places.get(folder)) for folder in folders}
    return split, photos, _readings(photos, below)


def _parts(folder: str) -> Parts:
    """Return the names in a folder's path. A zip file counts as a folder without its suffix."""
    return tuple(part[:-4] if part.lower().endswith(".zip") else part for part in folder.split("/") if part)


def _is_split(name: str, wanted: str | None) -> bool:
    return layout.is_usual_split(name) or name.lower() == (wanted or "").lower()


def _split_at(path: Parts, place: int, wanted: str | None) -> str | None:
    return path[place] if _is_split(path[place], wanted) else layout.mentioned_split(path[place])


def _without_split(path: Parts, place: int | None) -> Parts:
    """Return the folders of a path that may name its class: those below its split, or else those above."""
    return path if place is None else path[place + 1 :] or path[:place]


def _split_places(paths: Mapping[str, Parts], wanted: str | None) -> dict[str, int]:
    """Return, for each folder that lies in a split, which of the names in its path is the split."""
    if len({path[-1:] for path in paths.values()}) > 1 and all(p and _is_split(p[-1], wanted) for p in paths.values()):
        return {folder: len(path) - 1 for folder, path in paths.items()}  # as in cat/train and cat/val
    # A folder that holds everything is no split if those within it are, as in training/val and training/test.
    columns = zip(*filter(None, paths.values()), strict=False)
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, columns))
    inner = _places_from(shared, paths, wanted)
    return inner if len(inner) == len(paths) or not shared else _places_from(0, paths, wanted)


def _places_from(start: int, paths: Mapping[str, Parts], wanted: str | None) -> dict[str, int]:
    """Return the place of the split in each path that has one at `start` or below."""
    exact, loose = {}, {}
    for folder, path in paths.items():
        above = range(start, len(path) - 1)  # A split holds class folders, whereas a class named "train" holds photos.
        if found := [place for place in above if _is_split(path[place], wanted)]:
            exact[folder] = next((place for place in found if not layout.is_usual_split(path[place])), found[0])
        elif found := [place for place in above if layout.mentioned_split(path[place])]:
            loose[folder] = found[-1]

    # val_blurred is not part of val, and bullet_train/images among other classes' folders is no split at all.
    taken = {paths[folder][place] for folder, place in exact.items()}
    split_of = {folder: _split_at(paths[folder], place, None) for folder, place in loose.items()}
    loose = {folder: place for folder, place in loose.items() if not layout.find_split(taken, split_of[folder])}
    splits = taken | {paths[folder][place] for folder, place in loose.items()}
    others = {
        path[start] for folder, path in paths.items() if path[start:] and folder not in exact and folder not in split_of
    }
    if others and (len(others) > len(splits) or len({paths[folder][-1] for folder in loose}) < 2):
        return exact
    return exact | loose


def _by_file_name(photos: list[str], wanted: str | None) -> dict[str | None, list[str]]:
    """Group photos by the split in their own names, as in cat/train_1.jpg, provided that each has one."""
    splits: dict[str | None, list[str]] = defaultdict(list)
    for photo in photos:
        folder, _, name = photo.rpartition("/")
        split = layout.mentioned_split(name)
        if not split or split.lower() in folder.lower():  # bullet_train/bullet_train_1.jpg is named after its class
            return {None: photos}
        splits[split].append(photo)
    return splits if wanted or len(splits) > 1 or any(map(layout.is_training, splits)) else {None: photos}


def _readings(photos: Sequence[str], paths: Mapping[str, Parts]) -> list[Reading]:
    """Return a reading for each level of folders that may hold the classes."""
    folders = [name.rpartition("/")[0] for name in photos]
    if not all(paths.values()):
        photo = next(name for name, folder in zip(photos, folders, strict=True) if not paths[folder])
        raise InputError(f"The photo {printable_path(photo)} has no class.", f"{layout.LAYOUT}.")
    readings: list[Reading] = []
    for level in _levels(list(paths.values())):
        names = {folder: path[level] for folder, path in paths.items()}
        if invalid := next((name for name in names.values() if printable_path(name) != name), None):
            if readings:
                continue
            raise InputError(f"The name of the class folder {printable_path(invalid)} is not UTF-8.", "Rename it.")
        labels = parse_labels(names.values())
        readings.append(Reading(source="the folders", labels=tuple(labels[names[folder]] for folder in folders)))
    return readings


def _levels(paths: Sequence[Parts]) -> list[int]:
    """Return the places in a path at which the class may stand, the likeliest first. -1 is the photo's own folder."""
    depths = set(map(len, paths))
    levels = [*range(min(depths) - (len(depths) == 1)), -1]
    names = {level: {path[level] for path in paths} for level in levels}
    if synsets := [level for level in levels if all(map(layout.SYNSET.search, names[level]))]:
        return synsets[:1]
    if len(depths) == 1:  # Only then does `datasets` take the photo's own folder.
        levels = [-1, *levels[:-1]]
    varied = [level for level in levels if len(names[level]) > 1]
    # A folder that holds every photo may be their one class, as in cat/day and cat/night.
    shared = [level for level in sorted(levels, key=lambda level: level < 0) if level not in varied]
    return varied + [level for level in shared if not layout.WRAPPERS.fullmatch(paths[0][level])] or shared[:1]
