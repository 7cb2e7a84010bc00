"""Evaluates NetworkPolicies as a CNI plugin would, for the parts of them that the operator uses."""


def may_reach(policies, source, target, port):
    guarding = [each["spec"] for each in policies if _selects(each, each["spec"], target)]
    return not guarding or any(
        (not rule.get("from") or any(_selects(target, peer, source) for peer in rule["from"]))
        and any(each.get("port", port) == port for each in rule["ports"])
        for spec in guarding
        for rule in spec["ingress"]
    )


def bystander(namespace, labels):
    return {"metadata": {"namespace": namespace, "labels": labels}}


def _selects(home, peer, pod):
    """Without a namespace selector, only within the namespace of `home`."""
    key, metadata = "kubernetes.io/metadata.name", pod["metadata"]
    namespaces = peer.get("namespaceSelector", {"matchLabels": {key: home["metadata"]["namespace"]}})
    return _matches(namespaces, {key: metadata["namespace"]}) and _matches(
        peer.get("podSelector", {}), metadata["labels"]
    )


def _matches(selector, labels):
    assert set(selector) <= {"matchLabels"}
    return selector.get("matchLabels", {}).items() <= labels.items()
