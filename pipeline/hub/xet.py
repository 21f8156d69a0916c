"""The failures of `hf_xet`, which transfers large files. It reports each as a broken connection, without its reason."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from pipeline.hub import credentials, session

_ANSWERED = re.compile(r"HTTP status \w+ error \((?P<status>\d{3}) (?P<phrase>[^)]*)\)(, domain: (?P<url>\S+))?")


class StorageRefusedError(Exception):
    """Xet's storage service, which is apart from the Hub, refused a request."""


@contextmanager
def with_reasons() -> Iterator[None]:
    """Raise what a request of our own would have raised for the answer that `hf_xet` got."""
    try:
        yield
    except (ConnectionError, RuntimeError) as error:
        if not (answered := _ANSWERED.search(str(error))):
            raise
        status, url = int(answered["status"]), answered["url"] or ""
        if asked := re.fullmatch(rf"{re.escape(constants.ENDPOINT)}/api/.*/xet-(read|write)-token/.*", url):
            # Asking again is the only way to the Hub's message. If it now agrees, the next attempt may succeed.
            token = credentials.to_write() if asked[1] == "write" else credentials.to_read()
            hf_raise_for_status(get_session().get(url, headers=build_hf_headers(token=token or False)))
            raise
        if session.is_transient_status(status):
            raise session.transient_error(status, answered["phrase"], {}) from None
        raise StorageRefusedError(f"HTTP {status}: {answered['phrase']}") from None
