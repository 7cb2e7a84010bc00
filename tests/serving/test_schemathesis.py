"""Requests made from the API's own description, valid and not: none gets a 5xx, and none hangs."""

import subprocess
import sys
from pathlib import Path

from tests.support.network import Network
from tests.support.spelling import TAGGED, TAGS, spelling_checkpoint

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_no_request_fails_or_hangs(tmp_path):
    folder = spelling_checkpoint(tmp_path, TAGGED, TAGS)
    (folder / "generation_config.json").write_text('{"max_new_tokens": 4}')
    with Network(folder, stages=1, key="sesame") as network:
        command = [
            Path(sys.executable).with_name("schemathesis"), "run", f"{network.url}/openapi.json",
            "--header=Authorization: Bearer sesame", f"--checks={CHECKS}", "--phases=fuzzing", "--seed=1",
            "--max-examples=40", "--request-timeout=120", "--suppress-health-check=all",
            "--generation-database=none",
            "--exclude-path-regex=^/v1/(files|fine_tuning)",  # with no storage, these give only one refusal
        ]  # fmt: skip
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert network.metrics()["din_responses_total", "200"] > 0
