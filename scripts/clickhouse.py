#!/usr/bin/env python3
"""Serves ClickHouse's native protocol on loopback, from the libchdb.so beside this file.

usage: clickhouse FOLDER PORT [OPTION...]

The options are those of `clickhouse local`, such as --config-file=FILE.
"""

import ctypes
import signal
import sys
from pathlib import Path

# The engine lives for as long as its query runs.
SERVE = (
    "SYSTEM START LISTEN TCP;"
    "SELECT sleepEachRow(1) FROM system.numbers SETTINGS max_block_size = 1, max_threads = 1 FORMAT Null"
)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, port, *options = sys.argv[1:]
    arguments = ["clickhouse", f"--path={folder}", "--listen_host=127.0.0.1", f"--tcp_port={port}", f"--query={SERVE}", *options]
    # Python's own handler would never get to run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    engine = ctypes.CDLL(str(Path(__file__).resolve().with_name("libchdb.so")))
    engine.chdb_query_cmdline.restype = ctypes.c_void_p
    engine.chdb_result_error.restype = ctypes.c_char_p
    result = engine.chdb_query_cmdline(len(arguments), (ctypes.c_char_p * len(arguments))(*(a.encode() for a in arguments)))
    sys.exit((engine.chdb_result_error(ctypes.c_void_p(result)) or b"ClickHouse stopped").decode(errors="replace"))


if __name__ == "__main__":
    main()
