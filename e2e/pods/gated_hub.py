"""gated_hub.py SOURCE serves /models with the source of tests/hub.py. Weights wait while /hold exists."""

import sys
import time
from pathlib import Path

plain = {"__name__": "hub"}
exec(sys.argv[1], plain)


class Gated(plain["Handler"]):
    def send_file(self, repository, path, commit):
        is_download = path.suffix == ".safetensors" and self.command == "GET" and "Range" not in self.headers
        while is_download and Path("/hold").exists():
            time.sleep(0.1)
        return super().send_file(repository, path, commit)


server = plain["Hub"]("/models", 8080, "0.0.0.0")
server.RequestHandlerClass = Gated
server.serve_forever()
