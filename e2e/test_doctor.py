"""`din doctor` on a real cluster, while the chart is broken, upgraded, removed and installed again."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from e2e.kube import ROOT, eventually, name_of, run
from e2e.model import TINY
from e2e.network import QUESTION, manifest

pytestmark = pytest.mark.long


def problems(*arguments):
    """By check."""
    command = [sys.executable, "-m", "din", "doctor", "--json", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.stdout, done.stderr
    findings = json.loads(done.stdout)["findings"]
    found = {each["check"]: each["message"] for each in findings if each["outcome"] == "problem"}
    assert done.returncode == bool(found)
    return found


@pytest.fixture
def helm(operator):
    """Installs or upgrades the release with the values that it has now, and leaves it so."""
    release = ["din", "--namespace", operator.namespace]
    values = run("helm", "get", "values", *release, "--output=json")

    def install(chart=ROOT / "charts/din"):
        run("helm", "upgrade", "--install", *release, chart, "--values=-", "--wait", stdin=values)

    yield install
    install()


def test_a_healthy_network_and_a_manifest_that_would_not_run(tiny, tmp_path):
    assert problems(tiny.name, "-n", tiny.kubectl.namespace) == {}
    spec = {"model": {"id": TINY, "tokenSecret": {"name": "absent"}}, "device": "cuda"}
    (file := tmp_path / "network.yaml").write_text(json.dumps(manifest("InferenceNetwork", "has.dots", spec)))
    assert set(problems("-f", file, "-n", tiny.kubectl.namespace)) == {
        "manifest",
        "permission",
        "device-plugin",
    }


def test_an_upgrade_mends_old_crds_and_rights_and_restarts_nothing(tiny, helm, tmp_path):
    before, older = tiny.processes(), shutil.copytree(ROOT / "charts/din", tmp_path / "din")
    crd, rbac = older / "templates/crd-inferencenetworks.yaml", older / "templates/rbac.yaml"
    definition = yaml.safe_load(crd.read_text())
    fields = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"][
        "properties"
    ]
    del fields["tlsSecret"]
    crd.write_text(yaml.safe_dump(definition))
    rbac.write_text(rbac.read_text().replace("resources: [events]", "resources: [bindings]"))
    helm(older)
    found = problems("-n", tiny.kubectl.namespace)
    assert "lacks spec.tlsSecret" in found["crds"] and "create events" in found["operator-rbac"]

    helm()
    assert problems("-n", tiny.kubectl.namespace) == {}
    assert tiny.processes() == before


def test_a_network_outlives_the_chart_and_is_taken_up_again(tiny, operator, helm):
    before = tiny.processes()
    run("helm", "uninstall", "din", "--namespace", operator.namespace, "--wait")
    eventually(lambda: not operator.items("pods"))
    assert set(problems("-n", tiny.kubectl.namespace)) == {"operator"}
    with tiny.client() as client:
        assert client.chat.completions.create(model=tiny.name, messages=QUESTION, max_tokens=2).choices

    helm()
    lost = tiny.stage(0)
    tiny.kubectl("delete", "pod", name_of(lost), "--now")
    tiny.wait_until_replaced(lost)
    assert {name for name, _ in before - tiny.processes()} == {name_of(lost)}
