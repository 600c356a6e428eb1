# Every target creates the virtual environment that it needs.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/ready
# In file order, so that the engine is compiled before the tests that start other processes.
PARALLEL := -n 2 --dist loadgroup --no-loadscope-reorder

.PHONY: setup train test test-slow test-bounds lint docs reference golden figures leaderboard bench bench-multi-agent test-ecosystem

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[all,dev]"
	touch $@

setup: $(READY)

train: $(READY)
	$(BIN)/ers train $(ARGS)

test: $(READY)
	$(BIN)/pytest -q $(PARALLEL) -m "not slow" $(ARGS)

test-slow: $(READY)
	$(BIN)/pytest -q $(PARALLEL) -m slow $(ARGS)

# Compiled code has no bounds checks, so run its tests again with them enabled.
test-bounds: $(READY)
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q $(PARALLEL) $(if $(ALL),,$(KERNEL_TESTS))
KERNEL_TESTS := tests/engine tests/environments tests/evaluation/test_evaluation.py tests/evaluation/test_recording.py \
	tests/policies/test_planner.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/zensical build --clean --strict

reference: $(READY)
	$(BIN)/python tools/reference.py

golden: $(READY)
	$(BIN)/python tests/playthroughs.py

figures: ARGS := --write
figures: bench bench-multi-agent leaderboard
	$(BIN)/python benchmarks/learning.py learning retraining $(ARGS)
	$(BIN)/python benchmarks/features.py recording modules $(ARGS)
	$(BIN)/python benchmarks/figures.py default configs worth paper zoo master $(ARGS)
	$(BIN)/python benchmarks/figures.py exploits control pictures $(ARGS)
	$(BIN)/python benchmarks/memory.py calibration ladder wiped picture $(ARGS)
	$(BIN)/python benchmarks/transformer.py tables attention $(ARGS)
	$(BIN)/python benchmarks/search.py forks strength times $(ARGS)
	$(BIN)/python benchmarks/how_to_win.py reflexes betting memory rules $(ARGS)
	$(BIN)/python benchmarks/levels.py floor levels $(ARGS)
	$(BIN)/python benchmarks/intervals.py rates ratings policies methods $(ARGS)

leaderboard: $(READY)
	$(BIN)/python benchmarks/leaderboard.py entries methods --write

# The peers and the other tools pin versions that conflict, so each gets a separate venv.
REQUIREMENTS_bench := ".[train,render]" pgx open_spiel rlcard
REQUIREMENTS_supersuit := . supersuit stable-baselines3
REQUIREMENTS_torchrl := ".[torchrl]" vmas
# BenchMARL pins a video library that has no build for this Python, so its requirements are listed here.
REQUIREMENTS_benchmarl := . "torchrl<0.12" torchvision hydra-core tqdm av
NO_DEPS_benchmarl := benchmarl==1.5.2
REQUIREMENTS_jax := . jax
REQUIREMENTS_minari := . "minari[create,hdf5]" pillow
REQUIREMENTS_lowest = . $(shell $(PYTHON) tests/ecosystem/lowest.py)
REQUIREMENTS_tianshou := . tianshou
REQUIREMENTS_rllib := . "ray[rllib]" torch
REQUIREMENTS_oldest := ".[train,render,torchrl]" omegaconf gymnasium==1.1.0 pettingzoo==1.26.0
REQUIREMENTS_pinned := ".[train,render,torchrl]" omegaconf gymnasium==1.2.2 pettingzoo==1.26.1

.PRECIOUS: .venvs/%/ready
.venvs/%/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venvs/$*
	.venvs/$*/bin/pip install --quiet -c constraints.txt pytest -e $(REQUIREMENTS_$*)
	$(if $(NO_DEPS_$*),.venvs/$*/bin/pip install --quiet --no-deps $(NO_DEPS_$*))
	touch $@

bench: .venvs/bench/ready
	.venvs/bench/bin/python benchmarks/speed.py $(ARGS)

bench-multi-agent: .venvs/torchrl/ready .venvs/benchmarl/ready
	.venvs/torchrl/bin/python benchmarks/multi_agent.py envs $(ARGS)
	.venvs/benchmarl/bin/python benchmarks/multi_agent.py mappo $(ARGS)

ADAPTER_TESTS := tests/adapters tests/environments

test-ecosystem: $(addprefix tool-,supersuit torchrl benchmarl jax minari tianshou rllib)
test-ecosystem: versions-oldest versions-pinned base-lowest

tool-%: .venvs/%/ready
	.venvs/$*/bin/pytest -q -rP --disable-warnings tests/ecosystem/test_$*.py

versions-%: .venvs/%/ready
	.venvs/$*/bin/pytest -q $(ADAPTER_TESTS)

base-%: .venvs/%/ready
	.venvs/$*/bin/pytest -q tests/ecosystem/test_base.py tests/adapters/test_pettingzoo.py
