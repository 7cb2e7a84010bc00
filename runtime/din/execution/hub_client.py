"""The Hub's client, set up for DIN, and its errors in plain words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, errors, get_token, snapshot_download
from tqdm import tqdm

from din.errors import DinError
from din.spec.quantity import format_memory

# Users of slow mirrors set timeouts of years, to mean "never". The client cannot wait past 2**31 ms.
LONGEST_TIMEOUT_SECONDS = 24 * 3600
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT_SECONDS)
constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, LONGEST_TIMEOUT_SECONDS)


def download_files(
    model: str,
    files: list[str],
    revision: str | None = None,
    offline: bool = False,
    cache: Path | None = None,
) -> Path:
    """The cache's folder for this model, with those of these files that it has."""
    with explaining_hub_errors(model, revision):
        folder = snapshot_download(
            model,
            revision=revision,
            allow_patterns=files,
            cache_dir=cache,
            local_files_only=offline,
            tqdm_class=_HiddenBar,
        )
    return Path(folder)


def download_bounded(
    repository: str, files: list[str], revision: str | None, limit: int, scratch: Path | None = None
) -> Path:
    """As `download_files`, unless the Hub says that they have more than `limit` bytes.

    What the usual cache lacks goes to `scratch`, if that is given, and not into it.
    """
    size, cache = 0, None
    with suppress(Exception):  # the download says what is wrong, or finds them in the cache
        planned = snapshot_download(
            repository, revision=revision, allow_patterns=files, dry_run=True, tqdm_class=_HiddenBar
        )
        size = sum(each.file_size or 0 for each in planned)
        cache = scratch if any(each.will_download for each in planned) else None
    if size > limit:
        raise DinError(f"{repository} has {format_memory(size)}, and the limit is {format_memory(limit)}")
    return download_files(repository, files, revision, cache=cache)


class _HiddenBar(tqdm):  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


class HubError(DinError):
    def __init__(self, message: str, answer: BaseException) -> None:
        super().__init__(message)
        self.answer = answer if isinstance(answer, errors.HfHubHTTPError) else None  # None if it gave none


@contextmanager
def explaining_hub_errors(
    model: str, revision: str | None, endpoint: str | None = None, token: str | None = None
) -> Iterator[None]:
    """`endpoint` and `token` are by default this process's."""
    try:
        yield
    except DinError as error:
        raise DinError(_without_secrets(str(error), token)) from None
    except Exception as error:
        # The client wraps the Hub's answer in a "not in the cache" error.
        cause = (error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None) or error
        message = _explain(cause, model, revision, endpoint or constants.ENDPOINT)
        raise HubError(_without_secrets(message, token), cause) from None


def _without_secrets(text: str, token: str | None) -> str:
    """A download is redirected to a URL with a signature, and a mirror's may have a password."""
    text = re.sub(r"(?<=://)[^\s/]*@", "", text)
    text = re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text)
    text = re.sub(r"(?<=Bearer )[^'\"]*", "***", text)  # a header that cannot be sent is quoted
    return text.replace(token, "***") if (token := token or get_token()) else text


def _explain(error: BaseException, model: str, revision: str | None, endpoint: str) -> str:
    if isinstance(error, errors.GatedRepoError):
        return f"{model} is gated: accept its terms on the Hub, and give a token (HF_TOKEN or tokenSecret)"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{model} has no revision {revision!r} on the Hub"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{model} lacks a file that its index names: {error.response.url}"
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return (
            f"{model} was not found, as a folder or on the Hub (HTTP {error.response.status_code}): "
            "check the name, or give a token (HF_TOKEN or tokenSecret) if it is private"
        )
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"cannot fetch {model} from the Hub at {endpoint}: {reason}"
