from pathlib import Path

import pytest

from din.errors import DinError
from din.spec.manifest import load_network

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = "apiVersion: din.dev/v1alpha1\nkind: InferenceNetwork\nmetadata: {name: chat, labels: {team: é}}\n"
GOOD = HEAD + "spec: {model: {id: org/model}}\n"


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "network.yaml").write_bytes(text.encode(encoding))
    return load_network(tmp_path / "network.yaml")


def test_the_example_loads_with_its_defaults():
    spec = load_network(EXAMPLES / "chat.yaml").spec
    assert (spec.model.source, spec.stages) == ("HuggingFaceTB/SmolLM2-135M-Instruct", 2)
    assert (spec.replicas, spec.tensor_parallel, spec.device, spec.dtype) == (1, None, "auto", "auto")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_other_documents_and_any_encoding_are_fine(tmp_path, encoding):
    text = f"---\nkind: Secret\n---\n{GOOD}---\n".replace("\n", "\r\n")
    assert load(tmp_path, text, encoding).metadata.name == "chat"


def test_a_folder_needs_no_volume_outside_a_cluster(tmp_path):
    assert load(tmp_path, HEAD + "spec: {model: {path: models/chat}}").spec.model.source == "models/chat"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "but has 0"),
        ("- a list", "but has 0"),
        (f"{GOOD}---\n{GOOD}", "but has 2"),
        ("kind: [", "not valid YAML: line 1"),
        ("when: 2025-13-01", "not valid YAML"),
        ("\x00", "not valid YAML"),
        ("a: 1\nkind:\xa0b\nc: 2", "line 2 has a no-break space"),
        ("spec:\n\tstages: 2", "line 2: a tab; indent with spaces"),
        (HEAD + "spec: {model: {id: a/b}, stages: 2, stages: 3}", "'stages' is given twice"),
        (HEAD + "spec: {model: {id: a/b}, stages: '2'}", "spec.stages: .* without quotes"),
        (GOOD.replace("v1alpha1", "v2"), "apiVersion: Input should be 'din.dev/v1alpha1'"),
        (HEAD, "spec: Field required"),
        (HEAD + "spec: {model: org/model}", "spec.model: should be a mapping of fields"),
        (HEAD + "spec: {model: {id: a/b, path: /m}}", "spec.model: give exactly one of id and path"),
        (HEAD + "spec: {model: {path: /m, revision: v1}}", "spec.model: revision and tokenSecret go with id"),
        (HEAD + "spec: {model: {id: --help}}", "spec.model.id: String should match"),
        (HEAD + "spec: {model: {id: a/b}, stagse: 2}", "spec.stagse: unknown field"),
        (HEAD + "spec: {model: {id: a/b}, node_selector: {}}", "spec.node_selector: unknown field"),
        (HEAD + "spec: {model: {id: a/b}, stages: true}", "spec.stages: Input should be a valid integer"),
        (HEAD + "spec: {model: {id: a/b}, tensorParallel: 0}", "spec.tensorParallel: .* greater than"),
        (HEAD + "spec: {model: {id: a/b}, replicas: 0}", "spec.replicas"),
        (HEAD + "spec: {model: {id: a/b}, memory: 4 GB}", "spec.memory"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, text, message):
    with pytest.raises(DinError, match=message) as raised:
        load(tmp_path, text)
    assert "\n" not in str(raised.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DinError, match=r"cannot read .*absent\.yaml"):
        load_network(tmp_path / "absent.yaml")
