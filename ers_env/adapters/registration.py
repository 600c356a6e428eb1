"""Registration of the environment ids with Gymnasium and PettingZoo."""

import gymnasium
import pettingzoo

GYMNASIUM_IDS = {
    "ERS-v0": "standard",
    "ERS-Reflex-v0": "reflex",
    "ERS-Memory-v0": "memory",
    "ERS-House-v0": "house",
    "ERS-Memory12-v0": "memory_12",
    "ERS-Memory16-v0": "memory_16",
    "ERS-Memory26-v0": "memory_26",
    "ERS-Memory52-v0": "memory_52",
}


def register_environments() -> None:
    for env_id, preset in GYMNASIUM_IDS.items():
        gymnasium.register(
            env_id,
            entry_point="ers_agents:ErsGymEnv",
            vector_entry_point="ers_agents:ErsVectorEnv",
            kwargs={"rules": preset},
            # The environment checks call order and inputs itself, faster than these wrappers.
            order_enforce=False,
            disable_env_checker=True,
        )
    if hasattr(pettingzoo, "register"):  # Added in PettingZoo 1.27.
        pettingzoo.register("parallel", "ers-v0", "ers_env:parallel_env")
        pettingzoo.register("aec", "ers-v0", "ers_env:env")
