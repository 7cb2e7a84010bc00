"""A network's certificates, as PEM. Reads no clock and no file."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Every member has this name. Addresses change, and it is the authority that tells networks apart.
MEMBER_NAME = "member.din.internal"
CLOCK_SKEW = timedelta(hours=1)  # by which certificates are backdated
_CURVE = ec.SECP256R1()  # gRPC's TLS does not offer Ed25519
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Authority:
    certificate: bytes
    key: bytes = field(repr=False)


@dataclass(frozen=True)
class Identity:
    trusted: bytes  # the certificates of one or more authorities, one after the other
    certificate: bytes
    key: bytes = field(repr=False)


def new_authority(name: str, now: datetime, lifetime: timedelta, seed: bytes | None = None) -> Authority:
    """Those of one name and `seed` have one key, so each trusts what the others issue."""
    key = ec.derive_private_key(int.from_bytes(seed[:31]) + 1, _CURVE) if seed else _load_key(new_key())
    certificate = (
        _draft(name, key.public_key(), now, lifetime, is_authority=True)
        .issuer_name(_subject(name, "authority"))
        .sign(key, hashes.SHA256())
    )
    return Authority(certificate.public_bytes(serialization.Encoding.PEM), _dump_key(key))


def issue(authority: Authority, name: str, now: datetime, lifetime: timedelta) -> Identity:
    """A certificate for both client and server, with a new key. It trusts only this authority."""
    key = new_key()
    certificate = _certify(authority, name, _load_key(key).public_key(), now, lifetime)
    return Identity(authority.certificate, certificate, key)


def new_key() -> bytes:
    return _dump_key(ec.generate_private_key(_CURVE))


def request_for(key: bytes, name: str) -> bytes:
    """Asks for a certificate, without giving the key away."""
    request = x509.CertificateSigningRequestBuilder().subject_name(_subject(name, "member"))
    return request.sign(_load_key(key), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def grant(authority: Authority, request: bytes, now: datetime, lifetime: timedelta) -> bytes:
    """Takes only the key and the name from the request. A bad one raises ValueError."""
    try:
        asked = x509.load_pem_x509_csr(request)
        key, [name] = asked.public_key(), asked.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        if isinstance(key, ec.EllipticCurvePublicKey) and asked.is_signature_valid:
            return _certify(authority, str(name.value), key, now, lifetime)
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise ValueError("it is not a certificate request with one name, signed by its own elliptic-curve key")


def validity(certificate: bytes) -> tuple[datetime, datetime]:
    """When it was issued, and when it expires."""
    loaded = x509.load_pem_x509_certificate(certificate)
    return loaded.not_valid_before_utc + CLOCK_SKEW, loaded.not_valid_after_utc


def flaw(identity: Identity, now: datetime) -> str | None:
    """Why its own peers would refuse it."""
    try:
        trusted, chain = _load_all(identity.trusted), _load_all(identity.certificate)
        key = serialization.load_pem_private_key(identity.key, None)
        if key.public_key() != chain[0].public_key():
            return "its key is not its certificate's"
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion):
        return "its key or a certificate is not whole, unencrypted PEM"
    if not any(_has_issued(authority, chain[-1]) for authority in trusted):
        return "its certificate is not from an authority that it trusts"
    start, end = chain[0].not_valid_before_utc, chain[0].not_valid_after_utc
    if not start <= now < end:
        return f"its certificate is for {start:%F %R} to {end:%F %R} UTC, and the clock here says {now:%F %R}"
    return None


def _certify(
    authority: Authority, name: str, key: ec.EllipticCurvePublicKey, now: datetime, lifetime: timedelta
) -> bytes:
    signer, uses = (
        _load_key(authority.key),
        [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH],
    )
    certificate = (
        _draft(name, key, now, lifetime, is_authority=False)
        .issuer_name(x509.load_pem_x509_certificate(authority.certificate).subject)
        # This picks the right one of two trusted authorities that have one name.
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(MEMBER_NAME)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .sign(signer, hashes.SHA256())
    )
    return certificate.public_bytes(serialization.Encoding.PEM)


def _draft(
    name: str, key: ec.EllipticCurvePublicKey, now: datetime, lifetime: timedelta, is_authority: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_authority, key_cert_sign=is_authority, crl_sign=is_authority,
        content_commitment=False, key_encipherment=False, data_encipherment=False, key_agreement=False,
        encipher_only=False, decipher_only=False,
    )  # fmt: skip
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name, "authority" if is_authority else "member"))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _subject(name: str, role: str) -> x509.Name:
    """With the role, a member that has its authority's name does not look self-signed."""
    short = name.encode()[:_LONGEST_NAME].decode(errors="ignore")
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role),
            x509.NameAttribute(NameOID.COMMON_NAME, short),
        ]
    )


def _has_issued(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _load_all(pem: bytes) -> list[x509.Certificate]:
    if not pem.rstrip().endswith(b"-----END CERTIFICATE-----"):  # the parser would skip a last one cut short
        raise ValueError("the last certificate is incomplete")
    return x509.load_pem_x509_certificates(pem)


def _load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    return cast(ec.EllipticCurvePrivateKey, serialization.load_pem_private_key(pem, None))


def _dump_key(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
