"""`python -m din.spec.generate`, from the repository's root, rewrites the files made from the schema."""

from pathlib import Path

import yaml

from din.spec.crd import Json, definitions
from din.spec.reference import reference_page

_NOTICE = "Generated from runtime/din/spec by `make generate`. Do not edit."


def generated_files() -> dict[Path, str]:
    files = {Path("docs/reference.md"): f"<!-- {_NOTICE} -->\n\n{reference_page()}"}
    for definition in definitions():
        plural = definition["spec"]["names"]["plural"]
        files[Path(f"crds/{plural}.yaml")] = _yaml(definition)
        # Among the templates, because Helm never upgrades what is in a chart's crds/.
        files[Path(f"charts/din/templates/crd-{plural}.yaml")] = _yaml(definition)
    return files


def _yaml(definition: Json) -> str:
    return f"# {_NOTICE}\n{yaml.safe_dump(definition, sort_keys=False, width=110)}"


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
