"""The settings that are one of a few words. Light to import, for the command line's sake."""

from enum import StrEnum


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class DType(StrEnum):
    AUTO = "auto"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"


class Transport(StrEnum):
    GRPC = "grpc"
    COLLECTIVE = "collective"


class Quantization(StrEnum):
    NONE = "none"
    INT8 = "int8"


class Speculation(StrEnum):
    NONE = "none"
    NGRAM = "ngram"


class Role(StrEnum):
    DECODE = "decode"  # and prompts too, unless they are handed to the other
    PREFILL = "prefill"
