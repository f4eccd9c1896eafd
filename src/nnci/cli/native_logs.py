"""Suppress TensorFlow's routine log lines, and forward all other output of native code.

TensorFlow writes to descriptor 2 before it reads its own log settings, so that stream is filtered.
The filter is a separate process, because a thread would end in a crash without its output.
"""

import faulthandler
import os
import re
import signal
import subprocess
import sys

# Info and warning lines, and the errors that CUDA is absent or was registered twice.
_NOTICE = re.compile(
    rb"WARNING: All log messages before absl|(?:[\d-]+ [\d:.]+: )?[IW](?:\d{4})? \S+.*\]"
    rb"|.*(?:failed call to cuInit|Unable to register cu\w+ factory)"
)
_CONTINUATION = re.compile(rb"=== Source Location Trace|\S+\.(?:cc|h):\d+\s*$|\s*$")


def filter_tensorflow_logs() -> None:
    """Start the filter, unless ``TF_CPP_MIN_LOG_LEVEL=0`` asks for every line."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2") == "0" or sys.stderr is None:
        return
    faulthandler.enable(2)  # Prints a traceback if native code crashes.
    # Python keeps the real stream, so that a progress bar still sees the terminal.
    sys.stderr = os.fdopen(
        os.dup(2), "w", buffering=1, encoding=sys.stderr.encoding, errors="backslashreplace"
    )
    read_end, write_end = os.pipe()
    subprocess.Popen([sys.executable, "-I", "-S", __file__], stdin=read_end, stdout=sys.stderr)
    os.dup2(write_end, 2)
    os.close(read_end)
    os.close(write_end)


def _run_filter() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The filter exits when its input closes.
    is_suppressed = False
    for line in sys.stdin.buffer:
        is_suppressed = bool(_NOTICE.match(line) or (is_suppressed and _CONTINUATION.match(line)))
        if not is_suppressed:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _run_filter()
