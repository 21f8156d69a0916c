"""Check `release.json` against its checksum, and every file against `release.json`."""

from collections.abc import Iterator

from pipeline import targets
from pipeline.core import registry
from pipeline.core.filenames import (
    CARD,
    CONFIG,
    LABELS,
    MANIFEST,
    NCNN_BIN,
    NCNN_PARAM,
    PREDICTIONS,
    PROCESSOR,
    WEIGHTS,
)
from pipeline.core.files import File
from pipeline.release import manifest
from pipeline.release.checking.published import Published
from pipeline.release.checking.records import ReleaseCheck
from pipeline.release.checking.wording import counted, some

# No release has these, and each takes effect without being asked for.
_OVERRIDING = {
    "adapter_config.json": "Transformers would load that adapter over the weights",
    "processor_config.json": "Transformers prefers it to the release's processor",
    "handler.py": "an inference endpoint would run it in place of the model",
}
_OWN_NAMES = (CONFIG, PROCESSOR, WEIGHTS, PREDICTIONS, NCNN_PARAM, NCNN_BIN, LABELS)
_EXPORTED = (".onnx", ".onnx_data", ".data", ".ort", ".param", ".bin")
_WEIGHTS_OR_CODE = (*_EXPORTED, ".safetensors", ".pt", ".pth", ".ckpt", ".h5", ".keras", ".msgpack", ".gguf", ".py")
_LFS_POINTER = b"version https://git-lfs"


def check_manifest(release: Published) -> ReleaseCheck:
    """Check that `release.json` was not edited, and that it records a release that passed."""
    recorded = release.manifest
    if release.document.get("checksum") != manifest.checksum(release.document):
        return ReleaseCheck(name="manifest", ok=False, detail=f"{MANIFEST} was edited: it does not match its checksum")
    passed = [one.ok for one in recorded.verify.checks] + [one.ok for one in recorded.export or ()]
    if not (recorded.verify.checks and all(passed)):
        return ReleaseCheck(name="manifest", ok=False, detail=f"{MANIFEST} records a release that failed its checks")
    return ReleaseCheck(name="manifest", ok=True, detail=f"{MANIFEST} matches its checksum")


def check(release: Published) -> ReleaseCheck:
    """Check that no listed file is changed or missing, and that no other file changes what a consumer loads."""
    listed, found = release.manifest.files, release.files
    # Maintainers may edit the card, which has a check of its own.
    changed = [name for name in listed.keys() & found.keys() - {CARD} if found[name].sha256 != listed[name].sha256]
    pointers = [name for name in changed if _is_lfs_pointer(found[name])]
    faults = [
        f"{what}: {some(names)}"
        for what, names in (
            ("changed", set(changed).difference(pointers)),
            ("missing", listed.keys() - found.keys()),
            ("not downloaded, which `git lfs pull` does", pointers),
        )
        if names
    ]
    loaded = dict(_loaded_but_not_released(release))
    faults += [
        f"added: {some([name for name in loaded if loaded[name] == why])} ({why})" for why in sorted({*loaded.values()})
    ]

    added = {name for name in release.names - {*listed, *loaded, MANIFEST} if not name.startswith(".")}
    unproven = {name for name in added if name.lower().endswith(_WEIGHTS_OR_CODE)}
    notes = [
        f"{what}: {some(names)}"
        for what, names in (
            ("added weights or code, which load only on request and were not checked", unproven),
            ("added, and no part of the model", added - unproven),
        )
        if names
    ]
    intact = f"the {counted(len(listed.keys() - {CARD}), 'file')} beside the card match their hashes"
    return ReleaseCheck(name="files", ok=not faults, detail="; ".join(faults) or intact, notes=tuple(notes))


def _loaded_but_not_released(release: Published) -> Iterator[tuple[str, str]]:
    """Yield each file that a consumer would take for a part of the release, with the reason."""
    listed, known = release.manifest.files, registry.names("targets")
    exported = {file for name in known for file in targets.named(name).files}
    folders = tuple(f"{file.partition('/')[0]}/" for file in exported)
    is_of_a_later_hubship = any(export.format not in known for export in release.manifest.export or ())
    for name in release.names:
        plain = name.lower()  # Some file systems ignore case.
        if plain in _OVERRIDING:
            yield name, _OVERRIDING[plain]
        elif plain in _OWN_NAMES and name not in listed:
            yield name, "it passes for one of the release's own"
        elif plain.startswith(folders) and plain.endswith(_EXPORTED):
            # Being listed is not enough, since only a target's own files are run. Large weights lie beside those.
            is_run = name.removesuffix(".data").removesuffix("_data") in exported or is_of_a_later_hubship
            if not (name in listed and is_run):
                yield name, "a runtime would take it for an export of these weights"


def _is_lfs_pointer(file: File) -> bool:
    with file.path.open("rb") as stream:
        return stream.read(len(_LFS_POINTER)) == _LFS_POINTER
