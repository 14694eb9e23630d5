#!/usr/bin/env python3
"""Serves ClickHouse's native protocol on loopback, from the libchdb.so beside this file.

usage: clickhouse FOLDER PORT [--until-end-of-input] [OPTION...]

The options are those of `clickhouse local`, such as --config-file=FILE.
Unlike a real server, it aborts after it refuses a login, as for a wrong password.
"""

import ctypes
import os
import signal
import sys
import threading
from pathlib import Path

# The engine lives for as long as its query runs.
SERVE = (
    "SYSTEM START LISTEN TCP;"
    "SELECT sleepEachRow(1) FROM system.numbers"
    " SETTINGS max_block_size = 1, max_threads = 1 FORMAT Null"
)


def exit_after(input_fd: int) -> None:
    """Keeps a test that dies from leaving its engine behind."""
    while os.read(input_fd, 4096):
        pass
    os._exit(0)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    resets = str(Path(__file__).resolve().with_name("resets.so"))
    if os.environ.get("LD_PRELOAD") != resets:
        os.execve(sys.executable, [sys.executable, *sys.argv], {**os.environ, "LD_PRELOAD": resets})
    folder, port, *options = sys.argv[1:]
    if "--until-end-of-input" in options:
        options.remove("--until-end-of-input")
        threading.Thread(target=exit_after, args=(os.dup(0),), daemon=True).start()
    # The engine would wait to read a table from it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    arguments = [
        "clickhouse",
        f"--path={folder}",
        "--listen_host=127.0.0.1",
        f"--tcp_port={port}",
        f"--query={SERVE}",
        *options,
    ]
    # Python's own handler would never get to run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    engine = ctypes.CDLL(str(Path(__file__).resolve().with_name("libchdb.so")))
    engine.chdb_query_cmdline.restype = ctypes.c_void_p
    engine.chdb_result_error.restype = ctypes.c_char_p
    argv = (ctypes.c_char_p * len(arguments))(*map(os.fsencode, arguments))
    result = ctypes.c_void_p(engine.chdb_query_cmdline(len(arguments), argv))
    sys.exit(os.fsdecode(engine.chdb_result_error(result) or b"ClickHouse stopped"))


if __name__ == "__main__":
    main()
