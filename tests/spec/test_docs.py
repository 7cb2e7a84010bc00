"""The manifests, links and commands in the docs and the examples are those of the product."""

import json
import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import jsonschema_rs
import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from din.cli.main import app
from din.spec.crd import definitions
from din.spec.machines import MachineSpec
from din.spec.resources import InferenceNetwork, NetworkSpec, ShardGroup

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("e2e/**/README.md")])
EXAMPLES = sorted(ROOT.glob("examples/**/*.yaml"))
RESOURCES = {"InferenceNetwork": InferenceNetwork, "ShardGroup": ShardGroup}
DEFAULT_VALUES = yaml.safe_load((ROOT / "charts/din/values.yaml").read_text())
SPEC_FIELDS = {field.alias for field in NetworkSpec.model_fields.values()}
# Where a command starts: not within `helm install din` or `kubectl get din`.
COMMAND = re.compile(r"(?:^|[|;&(] *|/bin/)(?:\$ )?(?:[A-Z_]+=\S* +)*din +([^|;&#)\n]*)", re.MULTILINE)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in (block, *(block.children or ()))]


@cache
def crd_schemas():
    return {
        crd["spec"]["names"]["kind"]: crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for crd in definitions()
    }


def merged(base, changes):
    both = isinstance(base, dict) and isinstance(changes, dict)
    return base | {key: merged(base.get(key), value) for key, value in changes.items()} if both else changes


def validate(document):
    match document:
        case {"kind": kind} if kind in RESOURCES:
            RESOURCES[kind].model_validate(document, by_name=False)
            jsonschema_rs.validate(crd_schemas()[kind], document)
        case {"kind": kind}:
            assert not document["apiVersion"].startswith("din.dev") and document["metadata"]["name"], kind
        case {"spec": dict(spec)}:
            fields = {} if "model" in spec else {"model": {"id": "org/model"}}
            NetworkSpec.model_validate(fields | spec, by_name=False)
        case dict() if document.keys() & DEFAULT_VALUES.keys():
            schema = json.loads((ROOT / "charts/din/values.schema.json").read_text())
            jsonschema_rs.validate(schema, merged(DEFAULT_VALUES, document))
        case dict() if document.keys() & SPEC_FIELDS:
            validate({"spec": document})
        case [{"memory": _}, *_]:
            for machine in document:
                MachineSpec.model_validate(machine, by_name=False)


@each([*PAGES, *EXAMPLES])
def test_manifests(path):
    blocks = (token.content for token in tokens(path) if token.info in ("yaml", "yml"))
    for text in [path.read_text()] if path in EXAMPLES else blocks:
        for document in yaml.safe_load_all(text):
            validate(document)


@pytest.mark.parametrize("text", ["spec: {stagse: 2}", "runtime: {cpuimage: x}", "{stages: 0}"])
def test_a_wrong_one_is_noticed(text):
    with pytest.raises(ValueError):
        validate(yaml.safe_load(text))


def anchors(page):
    titles = (after.content for token, after in pairwise(tokens(page)) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each(PAGES)
def test_links(path):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(path))
    broken = []
    for target in (target for target in targets if target and ":" not in target):
        file, _, anchor = target.partition("#")
        found = (path.parent / file).resolve() if file else path
        if not found.exists() or (anchor and anchor not in anchors(found)):
            broken.append(target)
    assert broken == []


@cache
def din():
    return typer.main.get_command(app)


def faults(line):
    """The words that its command does not know."""
    command, words = din(), re.sub(r"'[^']*'|\"[^\"]*\"", "TEXT", line).split()
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        if words[0] in command.commands:
            command = command.commands[words.pop(0)]
        elif command.name == "bench":
            command = command.commands["speed"]
        else:
            return words[:1]
    if command.name == "bench":
        command = command.commands["speed"]
    known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    flags = (re.match(r"\[?(--?[a-z][a-z-]*)", word) for word in words)
    return [flag[1] for flag in flags if flag and flag[1] not in known]


@each(PAGES)
def test_commands(path):
    code = [token.content for token in tokens(path) if token.type == "code_inline" or token.info == "sh"]
    lines = [line for text in code for line in COMMAND.findall(text.replace("\\\n", " "))]
    assert {line: found for line in lines if (found := faults(line))} == {}


def test_a_wrong_command_is_noticed():
    assert [faults(line) for line in ("serve M --stagse 2", "srve", "bench URL --rounds=2")] == [
        ["--stagse"],
        ["srve"],
        [],
    ]
