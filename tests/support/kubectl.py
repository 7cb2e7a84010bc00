"""Stands in for kubectl, with the cluster in the JSON file that --kubeconfig or KUBECONFIG names.

The file has `inferencenetworks`, `pods` and `secret`, each a list. A pod's `port` is where it "forwards" to.
For a "proxy" it has `contexts`, as a kubeconfig does, and the `socket` of an API server.
e2e/test_serve.py and e2e/test_doctor.py have the real one.
"""

import json
import os
import sys
import time
from pathlib import Path


def install(folder, monkeypatch):
    """Returns the path for the cluster's file."""
    (folder / "kubectl").write_text(f'#!/bin/sh\nexec {sys.executable} -IS {__file__} "$@"\n')
    (folder / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("KUBECONFIG", str(path := folder / "cluster.json"))
    return path


def main(*words, **options):
    path = Path(options.get("kubeconfig") or os.environ["KUBECONFIG"])
    cluster = json.loads(path.read_text())

    def find(kind, *name):
        found = [
            each
            for each in cluster[kind.partition(".")[0]]
            if "all-namespaces" in options
            or each["metadata"]["namespace"] == options.get("namespace", "default")
            if name in ((), (each["metadata"]["name"],))
        ]
        if name and not found:
            sys.exit(f'Error from server (NotFound): {kind} "{name[0]}" not found')
        return found[0] if name else {"items": found}

    def stay_open(greeting):
        path.with_name("tunnel.pid").write_text(str(os.getpid()))
        print(greeting, flush=True)
        time.sleep(600)

    if "context" in options and options["context"] not in [each["name"] for each in cluster["contexts"]]:
        sys.exit(f"error: context {options['context']} does not exist")
    match words:
        case ["get", *what]:
            print(json.dumps(find(*what)))
        case ["port-forward", pod, _]:
            stay_open(f"Forwarding from 127.0.0.1:{find('pods', pod.removeprefix('pod/'))['port']} -> 8000")
        case ["proxy"]:
            Path(options["unix-socket"]).symlink_to(cluster["socket"])
            stay_open(f"Starting to serve on {options['unix-socket']}")
        case ["version"] | ["config", "view"]:
            print(json.dumps(cluster))


if __name__ == "__main__":
    options = dict(each[2:].partition("=")[::2] for each in sys.argv[1:] if each.startswith("--"))
    main(*(each for each in sys.argv[1:] if not each.startswith("--")), **options)
