"""The networks that PPO trains. Each has `forward` for one tick and `unroll` for sequences.

Parameter names and order match those of SB3 and sb3-contrib, which checkpoints also use.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, override

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from torch import Tensor, nn

from ers_agents.policies.networks.architecture import Architecture
from ers_agents.policies.networks.backbone import Backbone
from ers_agents.policies.networks.inference import Lstm, Mlp
from ers_env.engine.jit.fields import Array
from ers_env.engine.records import SLAP, WAIT
from ers_env.errors import InputError
from ers_train.algorithms.cpu_lstm import unroll_lstm

DIVERGENCE_MESSAGE = "training diverged: lower learning_rate or reward_scale"


class Outputs(NamedTuple):
    logits: Tensor  # Slap logits.
    values: Tensor
    features: Tensor | None = None  # The module's full output.


type Forward = Callable[[Tensor, Tensor], tuple[Outputs, Tensor]]


class ActorCritic(ActorCriticPolicy):
    """An actor MLP and a critic MLP. Subclasses add a recurrent encoder before them."""

    memory_size = 0
    _inference_class: type[Mlp] | None = Mlp
    _frozen_weights: Sequence[Tensor] = ()

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Outputs, Tensor]:  # type: ignore[override]
        """Return the outputs for one tick per row, and the next memory. May modify `memory`."""
        return self._apply_heads(observations, observations), memory

    def unroll(self, observations: Tensor, memory: Tensor) -> Outputs:
        """Map (rows, ticks, observation_size) sequences to outputs flattened over rows * ticks."""
        return self(observations.flatten(0, 1), memory)[0]  # type: ignore[no-any-return]

    def compute_slap_logits(self, features: Tensor) -> Tensor:
        weight, bias = (tensor[SLAP] - tensor[WAIT] for tensor in self.action_net.parameters())
        return self.mlp_extractor.forward_actor(features) @ weight + bias

    def _apply_heads(self, actor_input: Tensor, critic_input: Tensor) -> Outputs:
        logits, value_head = self.compute_slap_logits(actor_input), self.value_net
        values = (
            self.mlp_extractor.forward_critic(critic_input) @ value_head.weight[0] + value_head.bias
        )
        return Outputs(logits, values)

    def apply_gradients(self, loss: Tensor, max_norm: float) -> None:
        """Take one step of the optimizer, with the gradient clipped."""
        self.optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        weights = self.optimizer.param_groups[0]["params"]
        if not nn.utils.clip_grad_norm_(weights, max_norm, foreach=True).isfinite():
            # Raised before the optimizer step, so the weights are still finite.
            raise InputError(self.describe_divergence(loss))
        self.optimizer.step()

    def next_card_logits(self, outputs: Outputs) -> Tensor:
        raise NotImplementedError("next-card prediction requires a network.module")

    def describe_divergence(self, loss: Tensor) -> str:
        """Return the error message for a non-finite gradient."""
        return DIVERGENCE_MESSAGE

    def get_actor_weights(self) -> dict[str, Tensor]:
        """Return the actor's weights, keyed by their names in a policy file."""
        return get_layer_weights([*self.mlp_extractor.policy_net, self.action_net])

    def freeze_actor(self, frozen: bool) -> None:
        """Freeze or unfreeze the actor. Weights frozen by the module itself stay frozen."""
        for weight in self._frozen_weights:
            weight.requires_grad_(True)
        actor_weights = self.get_actor_weights().values() if frozen else ()
        self._frozen_weights = [weight for weight in actor_weights if weight.requires_grad]
        for weight in self._frozen_weights:
            weight.requires_grad_(False)

    def make_rollout_forward(self) -> Forward:
        """Return a forward function for the current weights, compiled if possible.

        Compiled code skips the zeros of sparse observations and is several times faster than torch.
        """
        if not (self._inference_class and self.device.type == "cpu"):
            return self
        actor_weights, critic_weights = (
            {name: weight.numpy(force=True) for name, weight in weights.items()}
            for weights in (self.get_actor_weights(), self._get_critic_weights())
        )
        networks = self._inference_class(actor_weights), Mlp(critic_weights)

        def forward(observations: Tensor, memory: Tensor) -> tuple[Outputs, Tensor]:
            outputs = (network.logits(observations.numpy(), memory.numpy()) for network in networks)
            return Outputs(*map(torch.from_numpy, outputs)), memory

        return forward

    def _get_critic_weights(self) -> dict[str, Tensor]:
        """Return critic weights for an `Mlp`, which subtracts two outputs: 0 and the value."""
        weights = get_layer_weights([*self.mlp_extractor.value_net, self.value_net])
        for name in list(weights)[-2:]:
            weights[name] = torch.cat([torch.zeros_like(weights[name]), weights[name]])
        return weights

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
    ) -> tuple[Array, Any]:
        """Follow the interface of SB3's recurrent policies, for evaluation callbacks."""
        self.set_training_mode(False)
        observations, is_batch = self.obs_to_tensor(observation)
        memory = np.zeros((len(observations), self.memory_size), np.float32)
        if state is not None:
            memory[:] = state[0]
            memory[np.flatnonzero([] if episode_start is None else episode_start)] = 0
        outputs, next_memory = self(observations, torch.as_tensor(memory, device=self.device))
        noise = 0 if deterministic else np.random.logistic(size=len(memory))
        actions = (outputs.logits.numpy(force=True) > noise).astype(np.int64)
        return actions if is_batch else actions[0], (next_memory.numpy(force=True),)


class LstmActorCritic(ActorCritic):
    """An LSTM actor, whose memory is the hidden state concatenated with the cell state.

    The critic reads only the observation, as with sb3-contrib's `enable_critic_lstm=False`.
    """

    _inference_class = Lstm

    def __init__(self, *args: Any, width: int, **kwargs: Any) -> None:
        self._width, self.memory_size = width, 2 * width
        super().__init__(*args, **kwargs)
        self.lstm_actor = nn.LSTM(self.features_dim, width, batch_first=True)
        self.critic = nn.Linear(self.features_dim, width)
        extra_parameters = [*self.lstm_actor.parameters(), *self.critic.parameters()]
        self.optimizer.param_groups[0]["params"] += extra_parameters

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = MlpExtractor(self._width, self.net_arch, nn.ReLU, self.device)

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Outputs, Tensor]:  # type: ignore[override]
        hidden, memory = self._run_torch_lstm(observations[:, None], memory)
        return self._apply_heads(hidden[:, 0], self.critic(observations)), memory

    def unroll(self, observations: Tensor, memory: Tensor) -> Outputs:
        if observations.is_cpu:
            hidden = unroll_lstm(self.lstm_actor, observations, memory)
        else:
            hidden, _ = self._run_torch_lstm(observations, memory)
        return self._apply_heads(hidden.flatten(0, 1), self.critic(observations.flatten(0, 1)))

    def _run_torch_lstm(self, observations: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        state = [part.contiguous() for part in memory[None].chunk(2, dim=-1)]
        hidden, state = self.lstm_actor(observations, state)
        return hidden, torch.cat(state, dim=-1)[0]

    def get_actor_weights(self) -> dict[str, Tensor]:
        parameters = self.lstm_actor.named_parameters("lstm")
        lstm_weights = {name.removesuffix("_l0"): weight for name, weight in parameters}
        return super().get_actor_weights() | lstm_weights

    def _get_critic_weights(self) -> dict[str, Tensor]:
        """Fuse `critic` into the next linear layer, since no activation separates them."""
        weights = super()._get_critic_weights()
        layer_weight, layer_bias = weights["layers.0.weight"], weights["layers.0.bias"]
        weight = layer_weight @ self.critic.weight
        bias = layer_weight @ self.critic.bias + layer_bias
        return weights | {"layers.0.weight": weight, "layers.0.bias": bias}


class ModuleFeatures(BaseFeaturesExtractor):
    """Adapts a module to SB3. `forward` is for DQN, whose modules have no memory."""

    def __init__(self, space: spaces.Box, architecture: Architecture) -> None:
        backbone = Backbone(architecture)
        super().__init__(space, backbone.width)
        # `body` is the backbone. The name is part of the stored state_dict keys.
        self.architecture, self.body = architecture, backbone

    def forward(self, observations: Tensor) -> Tensor:
        memory = self.body.new_memory(len(observations), observations.device)
        return self.body.features(self.body(observations.clone(), memory)[0])

    def get_stored_weights(self) -> dict[str, Tensor]:
        return dict(self.body.state_dict(prefix="body.", keep_vars=True))


class ModuleActorCritic(ActorCritic):
    """Both MLPs read the features of one torch module."""

    features_extractor: ModuleFeatures
    _inference_class = None

    @override
    def _build(self, lr_schedule: Any) -> None:
        """Remove `features_extractor` during the build, or SB3 would reinitialize its weights."""
        extractor, self.features_extractor = self.features_extractor, nn.Identity()  # type: ignore[assignment]
        self.memory_size = extractor.body.memory_size
        super()._build(lr_schedule)
        self.features_extractor = extractor

    def forward(self, observations: Tensor, memory: Tensor) -> tuple[Outputs, Tensor]:  # type: ignore[override]
        # The module may write to its observations, or return a view of any tensor as its memory.
        features, next_memory = self.features_extractor.body(observations.clone(), memory)
        return self._compute_outputs(
            features
        ), memory if next_memory is memory else next_memory.clone()

    def unroll(self, observations: Tensor, memory: Tensor) -> Outputs:
        features = self.features_extractor.body.unroll(observations, memory)
        return self._compute_outputs(features.flatten(0, 1))

    def _compute_outputs(self, features: Tensor) -> Outputs:
        head_input = self.features_extractor.body.features(features)
        return self._apply_heads(head_input, head_input)._replace(features=features)

    def next_card_logits(self, outputs: Outputs) -> Tensor:
        assert outputs.features is not None
        return self.features_extractor.body.next_card_logits(outputs.features)

    def describe_divergence(self, loss: Tensor) -> str:
        label = self.features_extractor.body.label
        return (
            f"{label} has a gradient that is NaN or infinite"
            if loss.isfinite()
            else DIVERGENCE_MESSAGE
        )

    def get_actor_weights(self) -> dict[str, Tensor]:
        return super().get_actor_weights() | self.features_extractor.get_stored_weights()


def get_layer_weights(modules: Iterable[nn.Module]) -> dict[str, Tensor]:
    layers = nn.ModuleList(module for module in modules if isinstance(module, nn.Linear))
    return dict(layers.named_parameters("layers"))
