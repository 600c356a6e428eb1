"""The state needed to resume a run, in one safetensors file with no pickle."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from ers_agents.policies.loading.run_status import RUN_FORMAT
from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.backbone import load_state, restore_tensor, to_storable
from ers_agents.policies.networks.policy import NetworkPolicy
from ers_env.errors import InputError
from ers_env.utils.storage import check_format, write_atomically
from ers_train.runs.run_directory import History
from ers_train.training.league import League

_HEADER_KEY = "ers_checkpoint"
Groups = dict[str, dict[str, torch.Tensor]]


def save_checkpoint(path: Path, network: Any, league: League, history: History) -> None:
    groups: Groups = {"network": network.state_dict()}
    for weight_index, moments in network.optimizer.state_dict()["state"].items():
        groups[f"optimizer/{weight_index}"] = moments
    for member in league.frozen:
        groups[f"league/{member.name}"] = {
            name: torch.tensor(weight) for name, weight in member.weights.items()
        }
    tensors = {
        f"{group}/{name}": to_storable(tensor)
        for group, group_tensors in groups.items()
        for name, tensor in group_tensors.items()
    }
    header = {
        "format": RUN_FORMAT,
        "history": history.model_dump(),
        "frozen": [member.name for member in league.frozen],
        "win_rates": league.win_rates,
    }
    write_atomically(path, safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))


def load_checkpoint(
    path: Path, network: Any, league: League, architecture: Architecture
) -> History:
    """Restore a checkpoint into a new `network` and `league`, and return the run's history."""
    try:
        header, groups = _read_checkpoint(path)
        load_state(network, groups["network"])
    except (KeyError, RuntimeError, SafetensorError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is corrupt, or does not fit config.yaml: {error}") from None
    moments = {
        weight_index: {
            name: restore_tensor(tensor, weight) for name, tensor in groups[group].items()
        }
        for weight_index, weight in enumerate(network.optimizer.param_groups[0]["params"])
        if (group := f"optimizer/{weight_index}") in groups
    }
    network.optimizer.load_state_dict(network.optimizer.state_dict() | {"state": moments})
    league.win_rates = header["win_rates"]
    for name in header["frozen"]:
        weights = {key: weight.numpy() for key, weight in groups[f"league/{name}"].items()}
        league.frozen.append(NetworkPolicy(architecture, weights))
        league.frozen[-1].name = name
    return History.model_validate(header["history"] | {"format": RUN_FORMAT})


def _read_checkpoint(path: Path) -> tuple[dict[str, Any], Groups]:
    groups: Groups = {}
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()[_HEADER_KEY])
        check_format(header, RUN_FORMAT, path)
        for key in file.keys():  # noqa: SIM118
            group, _, name = key.rpartition("/")
            groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
    return header, groups
