"""Recovers the reasons for failures of `hf_xet`, which transfers large files and calls each a broken connection."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants, get_session
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from pipeline.hub import credentials, session

_HTTP_ERROR = re.compile(r"HTTP status \w+ error \((?P<status>\d{3}) (?P<phrase>[^)]*)\)(, domain: (?P<url>\S+))?")


class StorageRefusedError(Exception):
    """Xet's storage service, which is separate from the Hub, refused a request."""


@contextmanager
def with_reasons() -> Iterator[None]:
    """Replace an error of `hf_xet` with the one that hubship raises for the same HTTP response."""
    try:
        yield
    except (ConnectionError, RuntimeError) as error:
        if not (http_error := _HTTP_ERROR.search(str(error))):
            raise
        status, url = int(http_error["status"]), http_error["url"] or ""
        if token_request := re.fullmatch(rf"{re.escape(constants.ENDPOINT)}/api/.*/xet-(read|write)-token/.*", url):
            # The Hub refused a Xet token, and only asking again reveals why. If it agrees now, a retry may succeed.
            token = credentials.write_token() if token_request[1] == "write" else credentials.read_token()
            hf_raise_for_status(get_session().get(url, headers=build_hf_headers(token=token or False)))
            raise
        if session.is_transient_status(status):
            raise session.transient_error(status, http_error["phrase"], {}) from None
        raise StorageRefusedError(f"HTTP {status}: {http_error['phrase']}") from None
