"""Turn the name of a user's file or folder into a valid name for a Hub repo."""

import hashlib
import re
import unicodedata

_MAX_LENGTH = 80  # leaves room for the suffix of an adapted model


def for_repo(name: str) -> str:
    """Return `name` in the characters that the Hub allows, with its accents removed.

    If other letters are lost, a hash of the name is appended, so that different names stay different.
    """
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    kept = re.sub(r"[.-]{2,}", "-", re.sub(r"[^A-Za-z0-9_.-]+", "-", unaccented))[:_MAX_LENGTH].strip(".-")
    kept = re.sub(r"\.git$", "-git", kept) or "model"
    if all(letter.isascii() or unicodedata.category(letter)[0] in "PZ" for letter in unaccented):
        return kept
    digest = hashlib.sha256(unicodedata.normalize("NFC", name).encode(errors="surrogateescape")).hexdigest()
    return f"{kept[: _MAX_LENGTH - 9].rstrip('.-')}-{digest[:8]}"
