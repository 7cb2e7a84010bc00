"""Reaching a running network, at a URL or through a kubeconfig. `finding.reach` is the way in."""
