from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from din.transport.channels import LOOPBACK, bind, join_address
from din.transport.lines import accept, dial


@contextmanager
def connected():
    """The two ends of a line."""
    with ThreadPoolExecutor(1) as pool, bind(LOOPBACK, 0) as listener:
        accepted = pool.submit(accept, listener)

        def begin(line):
            line.receive(0)  # or the other end may have given up on a slow handshake
            return line

        accepted.add_done_callback(lambda other: other.result().send(b""))
        with dial(join_address(*listener.getsockname()), begin) as one, accepted.result() as other:
            yield one, other
