.PHONY: docs

# Any warning, such as a broken link or anchor, fails the build. It starts clean, because an
# incremental build doesn't recheck the links of unchanged pages.
docs: .venv/.nnci .venv/.group-docs
	rm -rf docs/generated build/doctrees build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --doctree-dir build/doctrees docs build/site
	$(BIN)/pytest -q tests_site
	@echo "Open build/site/index.html in a browser."
