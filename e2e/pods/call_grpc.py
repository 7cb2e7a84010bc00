"""Reads a JSON list of calls, and prints the status that each got.

A call has an `address` and a `method`. For TLS it has `ca.crt`, and may have `tls.crt` and `tls.key`.
"""

import json
import sys

import grpc

from din.transport.channels import CHANNEL_OPTIONS, SERVICE_NAME


def open_channel(call):
    if "ca.crt" not in call:
        return grpc.insecure_channel(call["address"])
    files = (call[name].encode() if name in call else None for name in ("ca.crt", "tls.key", "tls.crt"))
    return grpc.secure_channel(call["address"], grpc.ssl_channel_credentials(*files), CHANNEL_OPTIONS)


def status_of(call):
    with open_channel(call) as channel:
        try:
            channel.unary_unary(f"/{SERVICE_NAME}/{call['method']}")(b"", timeout=10)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


print(json.dumps([status_of(call) for call in json.load(sys.stdin)]))
