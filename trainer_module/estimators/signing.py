"""Signs a stored estimator, and checks the signature before anything in it is run.

Loading a pickle runs code, and others may be able to write to a serving folder. So a model is
loaded only if it has the Ed25519 signature of a key that the loading account trusts. The keys are
kept with the account, and never in a root.
"""

import hashlib
import os
import re
import secrets
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from headrace_common.base_models import Record
from headrace_common.errors import ConfigError
from trainer_module.estimators.failures import EstimatorError
from trainer_module.tasks.estimator.settings import SIGNING_KEY_VARIABLE

TRUSTED_KEYS_VARIABLE = "HEADRACE_TRUSTED_KEYS"
_FEWEST_CHARACTERS = 32


class Signature(Record):
    public_key: str
    signature: str

    @classmethod
    def of(cls, content: bytes) -> Self:
        key = _signing_key()
        return cls(public_key=_public(key), signature=key.sign(content).hex())

    def require_valid(self, content: bytes, trusted: Collection[str]) -> None:
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.public_key))
            key.verify(bytes.fromhex(self.signature), content)
        except (InvalidSignature, ValueError):
            raise EstimatorError("it was changed after it was signed") from None
        if self.public_key not in trusted:
            raise EstimatorError(
                f"it is signed with the key {self.public_key[:8]}…, which this account does not "
                f"trust. Loading it runs its code. If your team trained it, put the public key of "
                f"the account that did (its ~/.config/headrace/signing_key.pub) in "
                f"${TRUSTED_KEYS_VARIABLE}"
            )


def public_key() -> str:
    """Returns the public half of the key that this account signs with. It makes one if needed."""
    return _public(_signing_key())


def trusted_keys() -> set[str]:
    """Returns this account's own public keys, and those that the environment lists."""
    own = filter(None, [os.environ.get(SIGNING_KEY_VARIABLE), _stored_secret()])
    listed = re.findall(r"\w+", os.environ.get(TRUSTED_KEYS_VARIABLE, "").lower())
    return {*listed, *(_public(_key_from(secret)) for secret in own)}


def _signing_key() -> Ed25519PrivateKey:
    return _key_from(os.environ.get(SIGNING_KEY_VARIABLE) or _stored_secret() or _new_secret())


def _key_from(secret: str) -> Ed25519PrivateKey:
    if len(secret := secret.strip()) < _FEWEST_CHARACTERS:
        raise ConfigError(
            f"The signing key in ${SIGNING_KEY_VARIABLE} or {_key_file()} must have at least "
            f"{_FEWEST_CHARACTERS} characters. Make one with: openssl rand -hex 32"
        )
    return Ed25519PrivateKey.from_private_bytes(hashlib.sha256(os.fsencode(secret)).digest())


def _public(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def _key_file() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(folder, "headrace", "signing_key")


def _stored_secret() -> str | None:
    with suppress(OSError):
        return _key_file().read_text()
    return None


def _new_secret() -> str:
    file = _key_file()
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:  # Only we can read it.
            print(secrets.token_hex(32), file=draft, flush=True)
            with suppress(FileExistsError):  # Of two runs that start at once, the first wins.
                os.link(draft.name, file)
        secret = file.read_text()
        file.with_suffix(".pub").write_text(f"{_public(_key_from(secret))}\n")
    except OSError as error:
        raise ConfigError(
            f"A fitted estimator is signed, but the key cannot be kept in {file}: "
            f"{error.strerror}. Put a random secret in ${SIGNING_KEY_VARIABLE}."
        ) from None
    return secret
