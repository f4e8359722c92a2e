"""The stdin and stdout pipes of a subprocess. Each has a thread, so that I/O continues while the caller computes."""

import contextlib
import queue
import subprocess
import threading
from typing import IO

from blendcheck.runners.progress import SharedProgress

CHUNK_BYTES = 1 << 16
_MAX_QUEUED_CHUNKS = 1024
_POLL_SECONDS = 0.5  # The agent sends a heartbeat every 0.25 s.
_MAX_SILENT_POLLS = 60
_EXIT_TIMEOUT_SECONDS = 3.0


class ProcessPipes:
    def __init__(self, command: str, progress: SharedProgress) -> None:
        self._progress = progress
        self._process = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._outgoing: queue.Queue[bytes] = queue.Queue()
        self._incoming: queue.Queue[bytes] = queue.Queue(_MAX_QUEUED_CHUNKS)
        threading.Thread(target=self._write_chunks, args=(self._process.stdin,), daemon=True).start()
        threading.Thread(target=self._read_chunks, args=(self._process.stdout,), daemon=True).start()

    def _write_chunks(self, pipe: IO[bytes]) -> None:
        # Ignore write errors: if the subprocess has exited, `receive_bytes` reports the EOF on its stdout.
        with contextlib.suppress(OSError), pipe:
            while data := memoryview(self._outgoing.get()):
                while data:
                    data = data[pipe.write(data) :]

    def _read_chunks(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            while data := pipe.read(CHUNK_BYTES):
                self._incoming.put(data)
        self._incoming.put(b"")

    def send_bytes(self, data: bytes) -> None:
        self._outgoing.put(data)

    def receive_bytes(self) -> bytes:
        """Return the next chunk from stdout. Raise EOFError at EOF, or after `_MAX_SILENT_POLLS` polls without data."""
        for _ in range(_MAX_SILENT_POLLS):
            try:
                data = self._incoming.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._progress.is_in_driver = False  # Do not count a stalled link toward the driver timeout.
                continue
            if not data:
                raise EOFError("the command closed its standard output")
            return data
        raise EOFError(f"the command sent no data for {_MAX_SILENT_POLLS * _POLL_SECONDS:g} s")

    def close(self) -> None:
        self._outgoing.put(b"")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
