"""Generates docs/reference.md from docstrings. Exits on an undocumented argument or result."""

import inspect
import pkgutil
import sys
from pathlib import Path
from typing import get_args

import docstring_parser

from ers_env.batch.config import EnvKeywords, parse_config

PAGE = Path(__file__).parent.parent / "docs/reference.md"
INTRODUCTION = """\
# API reference

`make reference` writes this page from the docstrings. A *policy or its name* is anything that
[`load`](#ers_agentsload) takes, and the fields of the rules are listed under
[house rules](house-rules.md#fields). `ers_env.WAIT` is 0 and `ers_env.SLAP` is 1. `ers_env.PRESETS`
and `ers_env.PATTERNS` hold the named rules and patterns."""

_BATCH_METHODS = "reset step views finished alive ticks returns state"
# Section title -> public name -> the methods to document under that name.
SECTIONS = {
    "Environments": {
        "ers_env.parallel_env": "reset step views fork positions state render",
        "ers_env.env": "",
        "ers_agents.ErsGymEnv": "fork",
        "ers_agents.ErsVectorEnv": "fork",
        "ers_agents.make_multi_agent_env": "state",
        "ers_agents.make_sb3_env": "",
        "ers_agents.make_torchrl_env": "",
    },
    "Batches": {
        "ers_env.Tables": f"{_BATCH_METHODS} scene odds rules_at fork positions snapshot restore",
        "ers_agents.SeatedTables": "set_opponents lineup",
        "ers_env.Step": "",
    },
    "Rules and observations": {
        "ers_env.make_rules": "",
        "ers_env.Rules": "",
        "ers_env.Timing": "",
        "ers_env.Pattern": "",
        "ers_env.make_spec": "",
        "ers_env.ObservationSpec": "encode space",
    },
    "Policies": {
        "ers_agents.load": "",
        "ers_agents.Policy": "act slap_chance __call__ new_memory",
        "ers_agents.ObservationPolicy": "",
        "ers_env.Positions": "fork",
        "ers_agents.Provenance": "",
    },
    "Training": {"ers_train.train": "", "ers_train.Run": ""},
    "Datasets": {
        f"ers_agents.{name}": ""
        for name in ("record", "record_batches", "Games", "score_guesses", "GuessScore")
    },
    "Evaluation": {
        **{f"ers_agents.{name}": "" for name in ("evaluate", "explain", "tournament", "pods")},
        **{f"ers_agents.{name}": "" for name in ("benchmark", "aggregate", "compare", "Workers")},
    },
    "Results": {
        "ers_agents.Evaluation": "save",
        **{f"ers_agents.{name}": "" for name in ("Explanation", "Benchmark", "Method")},
        **{f"ers_agents.{name}": "" for name in ("Comparison", "save_results", "load_results")},
    },
    "Errors": {
        **{f"ers_env.{name}": "" for name in ("ErsError", "InputError", "NotPlayingError")},
        "ers_agents.PolicyError": "",
    },
}


def parse_docstring(target):
    return docstring_parser.parse(inspect.getdoc(target), docstring_parser.Style.GOOGLE)


def get_descriptions(doc, entry_type):
    return {
        param.arg_name.lstrip("*"): normalize_whitespace(param.description)
        for param in doc.params
        if param.args[0] == entry_type
    }


def normalize_whitespace(text):
    return " ".join(text.split())


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_default(parameter):
    if parameter.default is parameter.empty:
        return "" if parameter.kind.name.startswith("VAR") else "required"
    value = getattr(parameter.default, "name", "").lower() or parameter.default
    return f"`{value!r}`".replace("'", '"')


def format_arguments(name, target, doc):
    """Return the arguments table. Options common to all batches come from `parse_config`."""
    descriptions = get_descriptions(parse_docstring(parse_config), "param") | get_descriptions(
        doc, "param"
    )
    rows, parameters = [], dict(inspect.signature(target).parameters)
    if get_args(getattr(parameters.get("options"), "annotation", None)) == (EnvKeywords,):
        _rules, *shared = inspect.signature(parse_config).parameters.values()
        del parameters["options"]
        parameters |= {parameter.name: parameter for parameter in shared}
    for parameter in parameters.values():
        if parameter.name not in {"self", *descriptions}:
            sys.exit(f"{name}: docstring has no Args entry for {parameter.name}")
        if parameter.name != "self":
            stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(
                parameter.kind, ""
            )
            label = f"`{stars}{parameter.name}`"
            rows.append([label, format_default(parameter), descriptions[parameter.name]])
    return rows and format_table(["Argument", "Default", "Meaning"], rows)


def format_returns(name, target, doc):
    if doc.returns:
        return f"**Returns:** {normalize_whitespace(doc.returns.description)}"
    if inspect.isclass(target) or doc.short_description.startswith("Return"):
        return None
    if inspect.signature(target).return_annotation is not None:
        sys.exit(f"{name}: docstring has no Returns section")
    return "**Returns:** nothing."


def format_entry(name, target, level):
    doc = parse_docstring(target)
    parts = [f"{'#' * level} `{name}`", doc.short_description, doc.long_description]
    if inspect.isfunction(target) or get_descriptions(doc, "param"):
        parts += [format_arguments(name, target, doc), format_returns(name, target, doc)]
    if attributes := get_descriptions(doc, "attribute"):
        rows = [[f"`{attribute}`", description] for attribute, description in attributes.items()]
        parts.append(format_table(["Attribute", "Meaning"], rows))
    return list(filter(None, parts))


def build_page():
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name, methods in names.items():
            parts += format_entry(name, target := pkgutil.resolve_name(name), 3)
            for method in methods.split():
                parts += format_entry(
                    f"{name.partition('.')[-1]}.{method}", getattr(target, method), 4
                )
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_page())
