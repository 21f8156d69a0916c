"""The name of a user's file or folder, in the letters that a repo on the Hub can have."""

import hashlib
import re
import unicodedata

_LONGEST = 80  # which leaves room for the suffix of an adapted model


def for_repo(name: str) -> str:
    """Return `name` without its accents. If other letters are lost, a hash of them keeps two names apart."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    kept = re.sub(r"[.-]{2,}", "-", re.sub(r"[^A-Za-z0-9_.-]+", "-", plain))[:_LONGEST].strip(".-")
    kept = re.sub(r"\.git$", "-git", kept) or "model"
    if all(letter.isascii() or unicodedata.category(letter)[0] in "PZ" for letter in plain):
        return kept
    digest = hashlib.sha256(unicodedata.normalize("NFC", name).encode(errors="surrogateescape")).hexdigest()
    return f"{kept[: _LONGEST - 9].rstrip('.-')}-{digest[:8]}"
