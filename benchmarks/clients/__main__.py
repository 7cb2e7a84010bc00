"""Points programs that others wrote at a split model: guidellm, and lm-eval beside its own `hf` backend.

They are installed in $PEER_HOME with $PEER_PYTHON, as the peers are: guidellm has no release for 3.15.
The tasks' sixteen questions are model-written and model-labelled.
"""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from din.bench.figures import print_table
from din.bench.processes import Din

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "for-the-clients"
PACKAGES = ["torch==2.13.0", "guidellm==0.8.1", "lm-eval[api,hf]==0.4.13"]
HOME = Path(os.environ.get("PEER_HOME", "/var/tmp/din-peers"), "clients")
TASKS = Path(__file__).parent
REQUESTS, OUTPUT_TOKENS = 16, 24
# Sums in float32 differ by this much when they are made in another order.
TOLERANCE = 1e-4


def run(program: object, *arguments: object) -> None:
    command, environment = [str(program), *map(str, arguments)], os.environ | {"OPENAI_API_KEY": KEY}
    done = subprocess.run(command, cwd=TASKS.parents[1], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{program} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")


def install() -> None:
    run(os.environ.get("PEER_PYTHON", "python3.11"), "-m", "venv", HOME)
    run(HOME / "bin/pip", "install", *PACKAGES)


def evaluate(backend: str, arguments: str, folder: Path) -> tuple[dict[str, float], list[Any]]:
    """The scores, and what the model gave for each question."""
    run(
        HOME / "bin/lm_eval", "--model", backend, "--model_args", arguments, "--include_path", TASKS,
        "--tasks", "din_choose,din_finish,din_read", "--batch_size", 4, "--device", "cpu", "--log_samples",
        "--output_path", folder,
    )  # fmt: skip
    [report] = folder.rglob("results_*.json")
    scores = {
        f"{task} {metric.removesuffix(',none')}": score
        for task, own in json.loads(report.read_text())["results"].items()
        for metric, score in own.items()
        if metric.endswith(",none") and "stderr" not in metric
    }
    lines = (line for file in sorted(folder.rglob("samples_*.jsonl")) for line in file.open())
    return scores, [json.loads(line)["filtered_resps"] for line in lines]


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    try:
        return math.isclose(float(ours), float(theirs), rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    except ValueError:
        return bool(ours == theirs)


def check_lm_eval(url: str, folder: Path) -> bool:
    served = f"model={MODEL},base_url={url}/v1/completions,max_retries=1"
    ours, our_answers = evaluate("local-completions", served, folder / "din")
    theirs, their_answers = evaluate("hf", f"pretrained={MODEL},dtype=float32", folder / "hf")
    print_table(
        ["lm-eval", "DIN", "hf"], [[name, f"{ours[name]:.4f}", f"{theirs[name]:.4f}"] for name in theirs]
    )
    same = sum(map(agree, our_answers, their_answers))
    print(f"{same} of {len(their_answers)} answers are the same")
    return same == len(their_answers) and all(agree(ours[name], theirs[name]) for name in theirs)


def check_guidellm(url: str, path: str, report: Path) -> bool:
    run(
        HOME / "bin/guidellm", "run", "--disable-console",
        "--backend", f"kind=openai_http,target={url},api_key={KEY},request_format={path}",
        "--profile", "kind=concurrent,streams=4", "--constraint", f"kind=max_requests,count={REQUESTS}",
        "--data", f"kind=synthetic_text,prompt_tokens=64,output_tokens={OUTPUT_TOKENS}",
        "--output", f"kind=json,path={report}",
    )  # fmt: skip
    [benchmark] = json.loads(report.read_text())["benchmarks"]
    lengths = [each["output_tokens"] for each in benchmark["requests"]["successful"]]
    print(f"guidellm, {path}: {len(lengths)} of {REQUESTS} requests succeeded, with {set(lengths)} tokens")
    return lengths == [OUTPUT_TOKENS] * REQUESTS


def main() -> None:
    install()
    options = ["--stages", 2, "--dtype", "float32", "--port", 0]
    with (
        Din("serve", MODEL, *options, environment={"DIN_API_KEY": KEY}) as server,
        TemporaryDirectory() as temp,
    ):
        url, folder = server.await_serving(), Path(temp)
        paths = ("/v1/chat/completions", "/v1/completions")
        passed = [
            check_lm_eval(url, folder),
            *(check_guidellm(url, path, folder / "run.json") for path in paths),
        ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
