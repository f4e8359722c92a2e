"""The counters by which the pool detects a hang in a worker."""

import ctypes


class SharedProgress(ctypes.Structure):
    """A worker's progress counters, in memory that is shared with the parent process."""

    case_index: int  # The index of the current case in its batch.
    step_count: int  # Changes whenever the driver or a transfer makes progress.
    pending_draw_count: int  # The maximum number of draws that the driver must finish before the pending readback.
    # False in blendcheck's code, during a transfer, and while a tab or an agent link is unresponsive.
    is_in_driver: bool
    agent_memory: int  # The peak resident size of the agent's driver process, in bytes.
    _fields_ = (
        ("case_index", ctypes.c_int32),
        ("step_count", ctypes.c_uint32),
        ("pending_draw_count", ctypes.c_int32),
        ("is_in_driver", ctypes.c_bool),
        ("agent_memory", ctypes.c_int64),
    )
