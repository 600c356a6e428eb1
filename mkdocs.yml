# Read by Zensical, which `make docs` runs.
site_name: ers-env
use_directory_urls: false   # So that the built pages open directly from a directory.
theme:
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [site.css]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - The game:
      - Rules: rules.md
      - House rules: house-rules.md
      - How to win: how-to-win.md
      - Watching and playing: watching.md
  - Environments:
      - The environment: environment.md
      - Multi-agent: multi-agent.md
      - Other tools: ecosystem.md
      - Performance: performance.md
  - Agents:
      - Policies: policies.md
      - The zoo: zoo.md
      - The belief state: beliefs.md
      - Search: search.md
      - Training: training.md
      - Networks: networks.md
  - Measuring:
      - Evaluation: evaluation.md
      - The benchmark: benchmark.md
      - The memory suite: memory.md
  - API reference: reference.md
  - Contributing: contributing.md
