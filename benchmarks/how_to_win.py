"""The tables of "How to win". Each comes from the commands that the page shows above it."""

import re
import shlex

from harness import DOCS, format_markdown_table, run_ers, run_sections

from ers_agents import load_results

PAGE = "how-to-win.md"


def section(name, cell=lambda result: f"{result.win_rate:.0%}"):
    def measure(scratch):
        above, *_ = (DOCS / PAGE).read_text().partition(f"<!-- {name} -->")
        tables = {}
        for line in re.findall(r"```sh\n(.*?)```", above, re.DOTALL)[-1].splitlines():
            saved, picture = scratch / "results.json", scratch / "sweep.png"
            run_ers(*shlex.split(line)[1:], "--save", saved, "--save", picture, "--overwrite")
            results = load_results(saved)
            (field,) = results[0].swept
            header = f"`{field}`", *(str(each.swept[field]).lower() for each in results)
            label = f"`{results[0].policy}` beats `{results[0].opponent}`"
            tables.setdefault(header, []).append([label, *map(cell, results)])
        return PAGE, "\n\n".join(
            format_markdown_table(header, rows) for header, rows in tables.items()
        )

    measure.__name__ = name
    return measure


SECTIONS = [
    *map(section, ("reflexes", "betting", "memory")),
    section("rules", lambda result: f"{result.win_rate:.0%} ({result.mean_flips:,.0f})"),
]

if __name__ == "__main__":
    run_sections(SECTIONS, __doc__)
