"""Passes each connection on to the Service in its Host header. `kubectl port-forward` would pin one pod."""

import asyncio
import re
from contextlib import suppress


async def pipe(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
    writer.close()


async def relay(reader, writer):
    try:
        head = await reader.readuntil(b"\r\n\r\n")
        service = re.search(rb"(?im)^host: ([-a-z0-9]+\.din-e2e-\w+\.svc)\r$", head)[1].decode()
        answers, requests = await asyncio.wait_for(asyncio.open_connection(service, 8000), 10)
    except (OSError, EOFError) as error:
        # An answer, because a reset would end the tunnel too.
        writer.write(f"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\n\r\n{error!r}".encode())
        writer.write_eof()
        await reader.read()
        writer.close()
        return
    requests.write(head)
    await asyncio.gather(pipe(reader, requests), pipe(answers, writer))


async def main():
    await (await asyncio.start_server(relay, "127.0.0.1", 8000)).serve_forever()


asyncio.run(main())
