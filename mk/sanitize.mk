.PHONY: sanitize

# Needs GCC. Python itself isn't instrumented, so the runtime is preloaded and leaks aren't checked.
sanitize: .venv-build/.ready
	$(WITH_TOOLS) mk/build_kernel.sh sanitize -DNNCI_SANITIZE=ON -DCMAKE_CXX_COMPILER=g++
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=build/sanitize \
	$(TOOLS)/bin/python -m pytest -q --capture=sys --noconftest \
		tests/neighbors/test_exactness.py tests/neighbors/test_index.py \
		tests/neighbors/test_points.py tests/learners/test_spline_loops.py \
		tests/policy/test_histogram.py tests/networks/test_elu.py
