"""The options that several commands have."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from din.spec.choices import Device, DType, Quantization

GRPC_PORT = 50051
MODEL_HELP = "A Hub id, or a folder with a safetensors checkpoint."
Model = Annotated[str, Argument(help=MODEL_HELP)]
ModelOrNone = Annotated[str | None, Argument(help=MODEL_HELP)]
File = Annotated[Path | None, Option("--file", "-f", help="An InferenceNetwork manifest, in place of MODEL.")]
Stages = Annotated[int | None, Option(min=1, help="Pipeline stages; by default the planner's choice.")]
TensorParallel = Annotated[
    int | None, Option(min=1, help="Ranks in a stage; by default the planner's choice.")
]
Replicas = Annotated[str, Option(help="Copies of every stage, or of each in turn, such as 1,2.")]
PrefillReplicas = Annotated[
    int, Option(min=0, help="Further copies of every stage, which compute only long prompts.")
]
Threads = Annotated[int | None, Option(min=1, help="Compute threads; by default one a core.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the Hub.")]
Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs an API key.")]
Port = Annotated[int, Option(min=0, max=65535, help="The HTTP port; 0 for any free one.")]
Keys = Annotated[Path | None, Option(help="A YAML list of named API keys, reread when it changes.")]
TlsCertificate = Annotated[Path | None, Option(help="A PEM certificate for HTTPS, reread when it changes.")]
TlsKey = Annotated[Path | None, Option(help="The certificate's private key.")]
MetricsPort = Annotated[
    int | None, Option(min=1, max=65535, help="A further port, without a key or TLS, that has only /metrics.")
]
GrpcHost = Annotated[str, Option(help="The address to listen on for gRPC, which has mutual TLS.")]
GrpcPort = Annotated[int, Option(min=0, max=65535, help="The gRPC port; 0 for any free one.")]
ProbePort = Annotated[
    int | None, Option(min=1, max=65535, help="A further port, without TLS, that has only grpc.health.v1.")
]
DTypeOption = Annotated[DType, Option(help="The type of the weights.")]
Quantize = Annotated[Quantization, Option("--quantize", help="What to round the weights to as they load.")]
DeviceOption = Annotated[Device, Option(help="What to compute on.")]
Memory = Annotated[
    str | None, Option(help="All that each executor or rank may use, such as 4Gi; by default what is free.")
]
OwnAddress = Annotated[
    str | None, Option(help="This machine's address, as the others reach it; by default it is found.")
]
SiteOption = Annotated[str | None, Option(help="The site that this machine is at, such as edge.")]
Trusted = Annotated[
    bool, Option("--trusted", help="Keep the text, the model's two ends and the sampling at --site.")
]
Supervised = Annotated[bool, Option(hidden=True)]  # its parent holds its standard input
