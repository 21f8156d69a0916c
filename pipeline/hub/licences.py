"""Checks a licence against what the Hub accepts in a card's metadata."""

import difflib
import re

from pipeline.core.errors import InputError
from pipeline.hub.records import License

# The Hub accepts no other ids. This is https://huggingface.co/docs/hub/repositories-licenses without `unknown`.
IDS = (
    "afl-3.0", "agpl-3.0", "apache-2.0", "apple-amlr", "apple-ascl", "artistic-2.0", "bigcode-openrail-m",
    "bigscience-bloom-rail-1.0", "bigscience-openrail-m", "bsd", "bsd-2-clause", "bsd-3-clause", "bsd-3-clause-clear",
    "bsl-1.0", "c-uda", "cc", "cc-by-2.0", "cc-by-2.5", "cc-by-3.0", "cc-by-4.0", "cc-by-nc-2.0", "cc-by-nc-3.0",
    "cc-by-nc-4.0", "cc-by-nc-nd-3.0", "cc-by-nc-nd-4.0", "cc-by-nc-sa-2.0", "cc-by-nc-sa-3.0", "cc-by-nc-sa-4.0",
    "cc-by-nd-4.0", "cc-by-sa-3.0", "cc-by-sa-4.0", "cc0-1.0", "cdla-permissive-1.0", "cdla-permissive-2.0",
    "cdla-sharing-1.0", "creativeml-openrail-m", "deepfloyd-if-license", "ecl-2.0", "epl-1.0", "epl-2.0",
    "etalab-2.0", "eupl-1.1", "eupl-1.2", "fair-noncommercial-research-license", "gemma", "gfdl", "gpl", "gpl-2.0",
    "gpl-3.0", "grok2-community", "h-research", "intel-research", "isc", "lgpl", "lgpl-2.1", "lgpl-3.0", "lgpl-lr",
    "llama2", "llama3", "llama3.1", "llama3.2", "llama3.3", "llama4", "lppl-1.3c", "mit", "mpl-2.0", "ms-pl", "ncsa",
    "odbl", "odc-by", "ofl-1.1", "openmdw-1.0", "openmdw-1.1", "openrail", "openrail++", "osl-3.0", "other", "pddl",
    "postgresql", "unlicense", "wtfpl", "zlib",
)  # fmt: skip
_VALID_NAME = re.compile(r"[a-z0-9.-]+")
_VALID_LINK = re.compile(r"https?://\S+|LICENSE(\.\w+)?")


def as_name(text: str) -> str:
    """Return the text as a valid `license_name`: lower case, with a hyphen for each run of other characters."""
    return "-".join(_VALID_NAME.findall(text.lower())) or "other"


def require_valid(license: License) -> None:
    """Raise if the Hub would refuse a card with this licence."""
    if license.id and license.id not in IDS:
        nearest = difflib.get_close_matches(license.id, IDS, n=2)
        hint = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
        raise InputError(
            f"The Hub does not know the licence {license.id}.",
            f"{hint}For one that it does not list, give `run` --license other, with card.license_name and "
            "card.license_link in a recipe.",
        )
    if license.name and not _VALID_NAME.fullmatch(license.name):
        raise InputError(
            f"The Hub takes only a-z, 0-9, - and . in a licence's name, and not {license.name!r}.",
            f"Set card.license_name to {as_name(license.name)}.",
        )
    if license.link and not _VALID_LINK.fullmatch(license.link):
        raise InputError(
            f"The licence's link {license.link!r} is not a web address.",
            "Set card.license_link to an https URL, or to LICENSE if the repo has that file.",
        )
