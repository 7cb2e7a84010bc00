"""call_https.py URL KEY CERTIFICATE BODY posts BODY, trusting only CERTIFICATE, and prints the reply."""

import ssl
import sys
from urllib.request import Request, urlopen

url, key, certificate, body = sys.argv[1:]
headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
trust = ssl.create_default_context(cadata=certificate)
with urlopen(Request(url, body.encode(), headers), context=trust, timeout=60) as reply:
    print(reply.read().decode())
