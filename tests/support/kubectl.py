"""Stands in for kubectl, with the cluster in the JSON file that --kubeconfig or KUBECONFIG names.

The file has `inferencenetworks`, `pods` and `secret`, each a list. A pod's `port` is where it "forwards" to.
e2e/test_serve.py has the real one.
"""

import json
import os
import sys
import time
from pathlib import Path

options = dict(each[2:].partition("=")[::2] for each in sys.argv[1:] if each.startswith("--"))
verb, kind, *name = (each for each in sys.argv[1:] if not each.startswith("--"))
path = Path(options.get("kubeconfig") or os.environ["KUBECONFIG"])
if verb == "port-forward":
    kind, name = "pods", [kind.removeprefix("pod/")]
found = [
    each
    for each in json.loads(path.read_text())[kind.partition(".")[0]]
    if "all-namespaces" in options or each["metadata"]["namespace"] == options.get("namespace", "default")
    if name in ([], [each["metadata"]["name"]])
]
if name and not found:
    sys.exit(f'Error from server (NotFound): {kind} "{name[0]}" not found')
if verb == "get":
    print(json.dumps(found[0] if name else {"items": found}))
else:
    path.with_name("tunnel.pid").write_text(str(os.getpid()))
    print(f"Forwarding from 127.0.0.1:{found[0]['port']} -> 8000", flush=True)
    time.sleep(600)
