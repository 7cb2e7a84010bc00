from din.planner.profile import ModelProfile
from din.spec.choices import DType
from din.spec.quantity import MIB


def profile(layers=30, layer_mib=100, embedding_mib=200):
    return ModelProfile(
        fingerprint="f",
        revision=None,
        dtype=DType.BFLOAT16,
        context=8192,
        vocabulary=50_000,
        layer_bytes=(layer_mib * MIB,) * layers,
        embedding_bytes=embedding_mib * MIB,
        head_bytes=embedding_mib * MIB,
        kv_bytes_per_layer=1024,
        boundary_bytes=4096,
        working_bytes=100 * MIB,
        hidden_size=1024,
        heads=16,
        kv_heads=4,
        attention_bytes=layer_mib * MIB // 4,
        copied_bytes=0,
    )
