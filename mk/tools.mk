# The build tools have an environment without nnci, whose editable install would shadow the
# kernels that the checks build.
TOOLS := .venv-build
WITH_TOOLS := PATH="$(abspath $(TOOLS))/bin:$$PATH"

.venv-build/.ready: pyproject.toml
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/python -m pip install -q "pip>=25.1"
	$(TOOLS)/bin/pip install -q --group build
	touch $@
