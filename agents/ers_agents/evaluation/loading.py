"""The results file: `{"results": [...]}`, where each result has a `kind` and a `format`."""

import os
from pathlib import Path
from typing import Any, get_args

from ers_agents.evaluation.analysis.explanation import Explanation
from ers_agents.evaluation.benchmark.legacy import V1Aggregate, V1Benchmark
from ers_agents.evaluation.benchmark.results import Benchmark, Comparison, Method
from ers_agents.evaluation.exploit import Exploit
from ers_agents.evaluation.matches.results import Evaluation
from ers_agents.evaluation.result import FORMAT
from ers_agents.evaluation.tournaments.knockout import Pods
from ers_agents.evaluation.tournaments.round_robin import Tournament
from ers_env.errors import InputError, make_unknown_name_error
from ers_env.utils.settings import expand_path
from ers_env.utils.storage import check_format, parse_json, parse_versioned_data

type AnyResult = (
    Evaluation | Tournament | Pods | Exploit | Benchmark | Method | Comparison | Explanation
    | V1Benchmark | V1Aggregate
)  # fmt: skip
# Format 1 of these two kinds holds results of `ers-benchmark-v1`.
_V1_MODELS: dict[str, type[AnyResult]] = {
    "benchmark": V1Benchmark,
    "aggregate": V1Aggregate,
}
_MODELS: dict[str, type[AnyResult]] = {
    model.model_fields["kind"].default: model
    for model in get_args(AnyResult.__value__)
    if model not in _V1_MODELS.values()
}


def load_results(path: str | os.PathLike[str]) -> list[AnyResult]:
    """Load results that were saved as JSON by this release or an earlier one.

    Args:
        path: A file written by `--save` or `save`, or the JSON of a single result.

    Returns:
        A list of results, such as `Evaluation`, `Benchmark` or `Method`.
    """
    stored_json = parse_json((path := expand_path(path)).read_bytes(), path)
    fields = stored_json if isinstance(stored_json, dict) else {}
    results = [fields] if "kind" in fields else fields.get("results")
    if not (isinstance(results, list) and results):
        raise InputError(f"{path}: expected a non-empty list under the key 'results'")
    return [_parse_result(result, path) for result in results]


def _parse_result(result: Any, path: Path) -> AnyResult:
    fields = result if isinstance(result, dict) else {}
    kind = str(fields.get("kind"))
    model = (_MODELS | _V1_MODELS if fields.get("format") == 1 else _MODELS).get(kind)
    latest_format = model.model_fields["format"].default if model else FORMAT
    check_format(result, latest_format, path)
    if not model:
        error = make_unknown_name_error("result kind", fields.get("kind"), _MODELS)
        raise InputError(f"{path}: {error}")
    return parse_versioned_data(result, model, latest_format, path)
