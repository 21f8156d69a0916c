"""The schema of `release.json`."""

import hashlib
import json

from pipeline.core.filenames import MANIFEST


def listed_hashes(manifest: bytes) -> dict[str, str]:
    """The hash of each file that a `release.json` vouches for, itself included; none if it is not one of ours."""
    try:
        document = json.loads(manifest)
        if "hubship" not in document["versions"]:
            return {}
        hashes = {name: entry["sha256"] for name, entry in document["files"].items()}
    except ValueError, LookupError, TypeError, AttributeError:
        return {}
    return hashes | {MANIFEST: hashlib.sha256(manifest).hexdigest()}
