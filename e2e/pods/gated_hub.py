"""gated_hub.py SOURCE serves /models with the source of tests/hub.py. Weights wait while /hold exists."""

import sys
import time
from pathlib import Path

plain = {"__name__": "hub"}
exec(sys.argv[1], plain)


class Gated(plain["Hub"]):
    def await_permission(self):
        while Path("/hold").exists():
            time.sleep(0.1)


Gated("/models", 8080, "0.0.0.0").serve_forever()
