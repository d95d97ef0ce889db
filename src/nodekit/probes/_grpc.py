"""The gRPC probe: one `Check` of the standard health service, without TLS."""

from __future__ import annotations

import os
from types import ModuleType

from nodekit._pod.probe import GRPC
from nodekit._support.lazy import import_extra
from nodekit.probes._network import MAX_OUTPUT_BYTES, OUR_OWN_TROUBLE, Failed, authority
from nodekit.probes._result import Outcome

_OPTIONS = (
    # By default, channels to one address share a connection and its back-off.
    ("grpc.use_local_subchannel_pool", 1),
    # gRPC has two kinds of proxy, each with environment variables of its own.
    ("grpc.enable_http_proxy", 0),
    ("grpc.address_http_proxy_enabled_addresses", ""),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", MAX_OUTPUT_BYTES),
)
_STATUSES = {0: "UNKNOWN", 1: "SERVING", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}


def probe_grpc(action: GRPC, ip: str, seconds: float, user_agent: str) -> tuple[Outcome, str]:
    grpc, errors = _load("grpc"), _load("google.protobuf.message")
    # The request is a string in field 1 and the reply a number there, just as in these wrappers.
    wrappers = _load("google.protobuf.wrappers_pb2")
    request = wrappers.StringValue(value=action.service).SerializeToString()
    target = f"ipv{6 if ':' in ip else 4}:{authority(ip.replace('%', '%25'), action.port)}"
    options = (*_OPTIONS, ("grpc.primary_user_agent", user_agent))
    try:
        with grpc.insecure_channel(target, options) as channel:
            reply = channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=seconds)
        number = wrappers.Int32Value.FromString(reply).value
    except errors.DecodeError:
        raise Failed("the health service's reply is malformed") from None
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise TimeoutError from None
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            raise Failed("the server does not implement grpc.health.v1.Health") from None
        details = (error.details() or "")[:MAX_OUTPUT_BYTES]
        for code in OUR_OWN_TROUBLE:  # gRPC gives the cause only in words.
            if details.startswith("failed to connect") and os.strerror(code) in details:
                raise OSError(code, os.strerror(code)) from None
        raise Failed(f"the health call failed with {error.code().name}: {details}") from None
    if (status := _STATUSES.get(number, number)) != "SERVING":
        return Outcome.FAILURE, f'service unhealthy (responded with "{status}")'
    return Outcome.SUCCESS, "service healthy"


def _load(module: str) -> ModuleType:
    return import_extra(module, extra="cri", purpose="a gRPC probe")
