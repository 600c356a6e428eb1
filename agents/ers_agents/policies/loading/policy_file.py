"""The policy file: safetensors weights under a versioned header. It holds no code.

The source of a custom network is stored in a sibling file, which runs only if it is trusted.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ers_agents.policies.networks.architecture import BUILT_IN_MODULES, Architecture
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_agents.policies.provenance import Provenance
from ers_agents.policies.user_code.source import STORED_SUFFIX, Source, read_source
from ers_env.engine.jit.fields import Array
from ers_env.errors import InputError, add_error_context
from ers_env.utils.settings import format_validation_error, validate_choice
from ers_env.utils.storage import check_format, enable_legacy_validation, write_atomically

FORMAT = 1
POLICY_FILE = "policy.safetensors"
_HEADER_KEY = "ers_policy"


class UntrustedError(InputError):
    """A stored network contains code that the user has not marked as trusted."""

    file: Path

    @classmethod
    def make_for_source(cls, name: object, file: Path, as_option: bool = True) -> UntrustedError:
        remedy = "add --trust" + f", or load it as {name}:trust=true" * as_option
        error = cls(f"the network of {name} is code, in {file}. If you trust that, {remedy}")
        error.file = file
        return error


def save_policy(policy: NetworkPolicy, path: Path) -> None:
    weights = {name: np.asarray(weight, order="C") for name, weight in policy.weights.items()}
    header = {
        "format": FORMAT,
        "architecture": _serialize_architecture(policy.architecture),
        "sha256": _compute_checksum(weights),
    }
    if policy.provenance != Provenance():
        rules = [rule_set.model_dump(mode="json") for rule_set in policy.provenance.rules]
        header["training"] = policy.provenance._asdict() | {"rules": rules}
    if source := policy.architecture.source:
        header["source_sha256"] = hashlib.sha256(source.content).hexdigest()
        source.save_copy(get_source_path(path))
    write_atomically(path, safetensors.numpy.save(weights, {_HEADER_KEY: json.dumps(header)}))


def get_source_path(path: Path) -> Path:
    return path.with_suffix(STORED_SUFFIX)


def read_policy(path: Path, sample: bool = False, trust: bool = False) -> NetworkPolicy:
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except KeyError:
        raise InputError(f"{path}: this safetensors file is not an ers-env policy") from None
    except (SafetensorError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the policy file is corrupt: {error}") from None
    check_format(header, FORMAT, path)
    if header.get("sha256") != _compute_checksum(weights):
        raise InputError(f"{path}: the policy file is corrupt: weight checksum mismatch")
    architecture = Architecture.parse(_deserialize_architecture(header.get("architecture")), path)
    if header.get("source_sha256") and not trust:
        raise UntrustedError.make_for_source(
            path.parent if path.name == POLICY_FILE else path, get_source_path(path)
        )
    with add_error_context(path):
        architecture = _attach_source(
            architecture, header.get("source_sha256"), get_source_path(path)
        )
    # A module may contain intentional infinities, as in a causal mask; its outputs are checked.
    head_weights = (weight for name, weight in weights.items() if not name.startswith("body."))
    if not all(np.isfinite(weight).all() for weight in head_weights):
        raise InputError(f"{path}: some of the weights are not finite numbers")
    try:
        policy = NetworkPolicy(architecture, weights, sample)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: the weights do not fit the header's {architecture.kind} with "
            f"observation size {architecture.observation.size}: {error}"
        ) from None
    if "training" in header:
        policy.provenance = _parse_provenance(header["training"], path)
    return policy


def _attach_source(architecture: Architecture, checksum: str | None, file: Path) -> Architecture:
    """Return a copy of `architecture` with its `source`, read from `file` if `checksum` is set.

    Code is loaded only from the sibling `file` or from this package, never from the header.
    """
    source = _find_source(file, str(architecture.module), checksum) if checksum else None
    if architecture.kind == "module" and not source:
        validate_choice("module", architecture.module, BUILT_IN_MODULES)
    return architecture.model_copy(update={"source": source})


def _find_source(file: Path, name: str, checksum: str) -> Source:
    """Read `file`, with the line endings that make its content match `checksum`."""
    sources = [read_source(file, name)] if file.is_file() else []
    newlines = b"\n", b"\r\n"
    sources += [source.convert_newlines(newline) for source in sources for newline in newlines]
    for source in sources:
        if hashlib.sha256(source.content).hexdigest() == checksum:
            return source
    raise InputError(f"the network source {file} is missing or has been changed")


def _parse_provenance(header_entry: Any, path: Path) -> Provenance:
    try:
        with enable_legacy_validation():
            return pydantic.TypeAdapter(Provenance).validate_python(header_entry)
    except pydantic.ValidationError as error:
        raise InputError(format_validation_error(error, f"{path}: training")) from None


def _serialize_architecture(architecture: Architecture) -> dict[str, Any]:
    """Return the header entry. Format 1 stores `observation.comparisons` as top-level `compare`."""
    observation = architecture.observation.model_dump()
    has_comparisons = observation.pop("comparisons")
    return architecture.model_dump() | {"compare": has_comparisons, "observation": observation}


def _deserialize_architecture(header_entry: Any) -> Any:
    if not (isinstance(header_entry, dict) and isinstance(header_entry.get("observation"), dict)):
        return header_entry  # The caller's validation reports the error.
    header_entry["observation"]["comparisons"] = header_entry.pop("compare", False)
    return header_entry


def _compute_checksum(weights: Mapping[str, Array]) -> str:
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()
