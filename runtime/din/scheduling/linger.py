"""`python -m din.scheduling.linger LEASE SECONDS`: holds a pod's SIGTERM back while callers need it."""

import sys

from din.scheduling.lease import Lease

if __name__ == "__main__":
    Lease(sys.argv[1]).await_relief(float(sys.argv[2]))
