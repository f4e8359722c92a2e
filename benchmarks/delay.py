"""Simulates network latency: runs COMMAND with its stdin and its stdout each delayed by MILLISECONDS.

python delay.py MILLISECONDS COMMAND...
"""

import os
import queue
import subprocess
import sys
import threading
import time

DELAY_SECONDS = float(sys.argv[1]) / 1000


def forward_with_delay(source, destination):
    pending_chunks = queue.Queue()

    def write_delayed_chunks():
        while True:
            delivery_time, data = pending_chunks.get()
            time.sleep(max(delivery_time - time.monotonic(), 0))
            if not data:
                destination.close()
                return
            destination.write(data)
            destination.flush()

    writer_thread = threading.Thread(target=write_delayed_chunks)
    writer_thread.start()
    data = None
    while data != b"":
        data = os.read(source.fileno(), 1 << 20)
        pending_chunks.put((time.monotonic() + DELAY_SECONDS, data))
    writer_thread.join()


process = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
threading.Thread(target=forward_with_delay, args=(sys.stdin, process.stdin), daemon=True).start()
forward_with_delay(process.stdout, sys.stdout.buffer)
