"""What `--site` and `--trusted` mean to `din serve`, `din join` and `din plan`."""

import os

from pydantic import TypeAdapter, ValidationError

from din.errors import DinError
from din.spec.resources import NetworkSpec
from din.spec.sites import Site, SiteName
from din.transport.tokens import TRUSTED_TOKEN_VARIABLE, generate_token, trusted_token


def site_name(given: str | None) -> str:
    """Empty for the unnamed site."""
    try:
        return "" if given is None else TypeAdapter(SiteName).validate_python(given)
    except ValidationError:
        raise DinError(
            f"--site takes up to 63 small letters, digits and inner hyphens, such as edge, not {given!r}"
        ) from None


def with_scheduler_at(spec: NetworkSpec, site: str | None, trusted: bool) -> NetworkSpec:
    """The spec with this site first, which makes it the scheduler's."""
    if not (name := site_name(site)):
        if trusted:
            raise DinError("--trusted needs --site, the name of the site that is trusted")
        return spec
    trusted |= name in spec.trusted_sites
    if spec.trusted_sites and not trusted:
        raise DinError(
            f"the scheduler must be at a trusted site ({', '.join(sorted(spec.trusted_sites))}), "
            f"and {name} is not one"
        )
    others = [each for each in spec.sites if each.name != name]
    return spec.model_copy(update={"sites": [Site(name=name, trusted=trusted), *others]})


def ensure_trusted_token() -> str | None:
    """Returns it if it had to be made. This process's children inherit it."""
    if trusted_token():
        return None
    os.environ[TRUSTED_TOKEN_VARIABLE] = token = generate_token()
    return token
