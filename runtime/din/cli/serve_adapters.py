"""What `din serve` does about adapters and storage."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from din.cli.supervisor import Lookout
from din.errors import DinError
from din.spec.adapters import AdapterOrders, AdapterStatus
from din.spec.resources import NetworkSpec
from din.transport.description import Description


def parse_adapter(text: str) -> dict[str, str]:
    name, _, source = text.partition("=")
    if not (name and source):
        raise DinError(f"--adapter takes NAME=SOURCE, where SOURCE is a folder or a Hub id, not {text!r}")
    if source.startswith(("/", ".", "~")) or os.path.isdir(source):  # noqa: PTH112  # never raises
        return {"name": name, "path": source}
    hub_id, _, revision = source.partition("@")
    return {"name": name, "id": hub_id} | ({"revision": revision} if revision else {})


def scheduler_options(
    spec: NetworkSpec, name: str | None, manifest: Path | None, storage: Path | None
) -> dict[str, object]:
    if storage and storage.exists() and not storage.is_dir():
        raise DinError(f"--storage takes a folder, and {storage} is a file")
    return {
        "storage": storage or default_storage(name or spec.model.source),
        "adapters": AdapterOrders(adapters=spec.adapters).model_dump_json(),
        # A pipe cannot be read again, and /dev/stdin is another file in the scheduler.
        "manifest": manifest
        if manifest and manifest.is_file() and not manifest.is_relative_to("/dev")
        else None,
    }


def default_storage(name: str) -> Path | None:
    """For a network's name, a Hub id or a folder. None for a user who has no home."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")  # noqa: PTH111
    if os.path.isdir(folder := os.path.expanduser(name)):  # noqa: PTH111, PTH112  # these never raise
        name = Path(folder).resolve().name
    plain = re.sub(r"[^\w.-]", "--", name)[-60:].lstrip(".") or "model"
    return Path(data, "din", plain) if Path(data).is_absolute() else None


async def await_adapters(lookout: Lookout, spec: NetworkSpec) -> None:
    """One that cannot be used at the start is taken for a mistake."""

    def declared(seen: Description) -> list[AdapterStatus]:
        return [each for each in seen.adapters if each.origin == "spec"]

    def have_loaded(seen: Description) -> bool:
        return bool(declared(seen)) and all(each.state != "loading" for each in declared(seen))

    for each in declared(await lookout.until(have_loaded)) if spec.adapters else ():
        if each.error:
            raise DinError(f"the adapter {each.name} cannot be loaded: {each.error}")


async def report_adapters(lookout: Lookout, say: Callable[[str], None]) -> None:
    """The scheduler itself says what fails."""

    def served(seen: Description) -> dict[str, str]:
        return {each.name: each.version for each in reversed(seen.adapters) if each.version}

    before: dict[str, str] = {}
    while True:
        now = served(await lookout.until(lambda seen: seen.profile and served(seen) != before))  # noqa: B023
        for name, version in now.items() - before.items():
            say(f"Serving the adapter {name}, version {version[:8]}")
        before = now
