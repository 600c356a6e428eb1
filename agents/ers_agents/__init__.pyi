from .environments.factory import make_multi_agent_env, make_sb3_env, make_torchrl_env
from .environments.seated_tables import SeatedTables
from .environments.single import ErsGymEnv
from .environments.vector import ErsVectorEnv
from .evaluation.analysis.explanation import Explanation, explain
from .evaluation.benchmark.methods import aggregate, compare
from .evaluation.benchmark.prediction import GuessScore, score_guesses
from .evaluation.benchmark.results import Benchmark, Comparison, Method
from .evaluation.benchmark.scoring import benchmark
from .evaluation.loading import load_results
from .evaluation.matches.evaluation import evaluate
from .evaluation.matches.results import Evaluation
from .evaluation.recording.games import record, record_batches
from .evaluation.recording.recorder import Games
from .evaluation.tournaments.knockout import pods
from .evaluation.tournaments.round_robin import tournament
from .execution.workers import Workers
from .policies.loading.registry import load
from .policies.policy import ObservationPolicy, Policy
from .policies.provenance import Provenance
from .policies.user_code.errors import PolicyError
from .reports.saving import save_results

__all__ = [
    "Benchmark",
    "Comparison",
    "ErsGymEnv",
    "ErsVectorEnv",
    "Evaluation",
    "Explanation",
    "Games",
    "GuessScore",
    "Method",
    "ObservationPolicy",
    "Policy",
    "PolicyError",
    "Provenance",
    "SeatedTables",
    "Workers",
    "aggregate",
    "benchmark",
    "compare",
    "evaluate",
    "explain",
    "load",
    "load_results",
    "make_multi_agent_env",
    "make_sb3_env",
    "make_torchrl_env",
    "pods",
    "record",
    "record_batches",
    "save_results",
    "score_guesses",
    "tournament",
]
