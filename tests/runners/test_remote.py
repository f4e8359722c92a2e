"""Tests of --remote and the C agent."""

import contextlib
import random
import signal
import struct
import subprocess
import sys

import numpy as np
import psutil
import pytest
from conftest import (
    FOUR_BATCH_CASES,
    SNORM_CASE,
    SOFTPIPE,
    SOURCE_OVER_CASE,
    STRICT_CC_COMMAND,
    TIMEOUT,
    enable_gate,
    find_marked_processes,
    get_fault_environment,
    open_gate,
    read_statuses,
    read_summary,
    run_blendcheck,
    start_blendcheck,
    wait_for_gate,
    wait_until,
)

from blendcheck.conformance.cases.plan import plan_batches
from blendcheck.conformance.cases.selection import make_selection
from blendcheck.conformance.execution.batch_runner import BatchRunner, BatchTask
from blendcheck.reports.store.status import Status
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.gl_backend import GlBackend
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.remote import protocol
from blendcheck.runners.remote.pipes import ProcessPipes
from blendcheck.runners.remote.protocol import FrameType, Opcode, ResultType
from blendcheck.runners.remote.remote_executor import RemoteExecutor
from blendcheck.runners.stream.commands import ContextConfig, Job, LoadVertices, ProgramSource
from blendcheck.runners.stream.job_builder import GET_ERROR

HANDSHAKE = f"{protocol.HANDSHAKE} {protocol.PROTOCOL_VERSION} 8\n".encode() + protocol.LINK_TEST_PATTERN


def test_remote_shard_statuses_match_local_run(tmp_path, agent, softpipe_run):
    run_blendcheck("run", "--shard", "1/12", "--remote", agent, "--out", "out", env=SOFTPIPE, expected_status=1)
    remote_statuses = read_statuses(tmp_path / "out")
    assert {name.partition(".")[0] for name in remote_statuses} > {"blend", "corpus", "control"}
    assert remote_statuses.items() <= read_statuses(softpipe_run).items()


def test_hunt_and_explain_support_remote_option(tmp_path, agent):
    remote_options = "--remote", f"GALLIUM_DRIVER=softpipe {agent}"
    run_blendcheck(
        "hunt", "--seconds", 3600, "--cases", 32, "--seed", 1, "--format", "rgba4", *remote_options, "--out", "hunt"
    )
    assert read_summary(tmp_path / "hunt")["totals"]["Pass"] > 20
    run_blendcheck("run", SNORM_CASE, *remote_options, "--out", "out", expected_status=1)
    assert (
        "fails on the current driver"
        in run_blendcheck("explain", SNORM_CASE, "--run", "out", *remote_options, expected_status=0).stdout
    )
    # explain does not execute the stored --remote command, so it connects to the local llvmpipe.
    assert "is not the run's" in run_blendcheck("explain", SNORM_CASE, "--run", "out", expected_status=0).stdout


def find_driver_process(process):
    """Return the agent's child process, which loads the driver, among the descendants of `process`."""
    agents = [
        candidate for candidate in psutil.Process(process.pid).children(recursive=True) if candidate.name() == "agent"
    ]
    return next(candidate for candidate in agents if candidate.parent() in agents)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_external_signal_is_not_reported_as_driver_crash(tmp_path, agent, signal_number):
    env = enable_gate(SOFTPIPE) | {"MARK": str(tmp_path)}
    process = start_blendcheck("run", *FOUR_BATCH_CASES, "--remote", agent, "--out", "out", env=env)
    wait_for_gate()
    find_driver_process(process).send_signal(signal_number)
    open_gate()
    process.communicate()
    assert read_statuses(tmp_path / "out") == dict.fromkeys(FOUR_BATCH_CASES, "Pass")
    assert not find_marked_processes(str(tmp_path))


def test_lost_connection_exits_3_and_run_can_be_resumed(tmp_path, agent):
    arguments = "run", *FOUR_BATCH_CASES, "--remote", agent, "--out", "out"
    process = start_blendcheck(*arguments, env=enable_gate(SOFTPIPE))
    wait_for_gate()
    find_driver_process(process).parent().kill()
    open_gate()
    process.communicate()
    assert process.returncode == 3
    assert {"Missing"} <= set(read_statuses(tmp_path / "out").values()) <= {"Pass", "Missing"}
    run_blendcheck(*arguments, "--resume", env=SOFTPIPE, expected_status=0)


def test_slow_link_does_not_time_out(tmp_path, agent):
    # The case uploads 1.3 MB, which takes longer than the timeout at this rate.
    (tmp_path / "throttle.py").write_text(
        "import os, time\nwhile data := os.read(0, 4096):\n    os.write(1, data)\n    time.sleep(len(data) / 150_000)\n"
    )
    remote = f"{sys.executable} throttle.py | {agent}"
    run_blendcheck(
        "run", "values.rgba8.pairs.over", "--remote", remote, "--timeout", TIMEOUT, env=SOFTPIPE, expected_status=0
    )


def test_comparison_time_does_not_count_toward_the_timeout(agent):
    env = SOFTPIPE | get_fault_environment("none") | {"PLANTED_COMPARISON_SECONDS": str(TIMEOUT + 1)}
    run_blendcheck("run", SOURCE_OVER_CASE, "--remote", agent, "--timeout", TIMEOUT, env=env, expected_status=0)


@pytest.mark.parametrize(
    "command",
    [
        "{python} -c 'import pty, sys; pty.spawn(sys.argv[1:])' {agent}",
        "stdbuf -o0 tr -d '\\r' | {agent}",
    ],
    ids=["terminal", "translated input"],
)
def test_link_that_alters_bytes_is_reported(agent, command):
    result = run_blendcheck(
        "run", SOURCE_OVER_CASE, "--remote", command.format(python=sys.executable, agent=agent), expected_status=3
    )
    assert "alters the bytes" in result.stderr


def test_remote_command_is_neither_stored_nor_printed(tmp_path, agent):
    result = run_blendcheck(
        "run", SNORM_CASE, "--remote", f"TOKEN=hunter2 {agent}", "--out", "out", env=SOFTPIPE, expected_status=1
    )
    outputs = [result.output, run_blendcheck("report", "out", "--format", "markdown").stdout]
    outputs.append(run_blendcheck("run", SOURCE_OVER_CASE, "--remote", "TOKEN=hunter2 true", expected_status=3).output)
    assert not any("hunter2" in text for text in outputs)
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "out").glob("*.*"))
    assert "--remote '<command>'" in result.stdout
    assert "placeholders" in run_blendcheck("run", SOURCE_OVER_CASE, "--remote", "<command>", expected_status=2).stderr


def test_edited_agent_source_is_not_overwritten(tmp_path):
    for _ in range(2):
        run_blendcheck("agent", "--out", ".", expected_status=0)
    edited_source = "/* user edit */\n" + (tmp_path / "agent.c").read_text()
    (tmp_path / "agent.c").write_text(edited_source)
    assert "edited" in run_blendcheck("agent", "--out", ".", expected_status=2).stderr
    assert (tmp_path / "agent.c").read_text() == edited_source


def test_agent_exits_at_eof_during_blocking_call(agent):
    request = protocol.encode_integers(Opcode.OPEN_LIBRARY) + protocol.encode_string("libc.so.6")
    request += protocol.encode_integers(Opcode.FIND_FUNCTION, 1) + protocol.encode_string("sleep")
    request += protocol.encode_call(1, ResultType.NUMBER, 0, [1000])
    with subprocess.Popen([agent], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(protocol.LINK_TEST_PATTERN)
        process.stdin.flush()
        wait_until(psutil.Process(process.pid).children)
        (child,) = psutil.Process(process.pid).children()
        process.communicate(protocol.encode_integers(len(request)) + request, timeout=300)
    assert not child.is_running()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo no route to the board >&2", "no route to the board"),
        ("yes", "did not start a blendcheck agent"),
        (f"echo {protocol.HANDSHAKE} 99 8; cat", "protocol version 99"),
    ],
)
def test_command_without_valid_handshake_exits_3(command, message):
    assert message in run_blendcheck("run", SOURCE_OVER_CASE, "--remote", command, expected_status=3).stderr


@pytest.mark.parametrize("seed", range(4))
def test_random_frames_from_agent_exit_3(tmp_path, seed):
    rng = random.Random(seed)
    frames = [
        struct.pack("<qq", FrameType.REPLY_DATA, rng.choice([64, 64, -1, 1 << 60])) + rng.randbytes(64)
        for _ in range(9)
    ]
    (tmp_path / "random_frames").write_bytes(HANDSHAKE + b"".join(frames))
    run_blendcheck("run", SOURCE_OVER_CASE, "--remote", "cat random_frames", expected_status=3)


def test_malformed_requests_are_rejected_without_memory_errors(tmp_path, agent):
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run([*STRICT_CC_COMMAND, *flags, agent.with_suffix(".c"), "-o", "checked", "-ldl"], check=True)
    # getpid ignores its arguments, so any sanitizer error comes from the agent.
    setup_operations = protocol.encode_integers(Opcode.OPEN_LIBRARY) + protocol.encode_string("libc.so.6")
    setup_operations += protocol.encode_integers(Opcode.FIND_FUNCTION, 1) + protocol.encode_string("getpid")
    valid_call = protocol.encode_call(1, ResultType.NUMBER, 2, [7, b"data", bytearray(b"ab" + bytes(14)), b""])
    rng = random.Random(1)
    rejection_count = 0
    for _ in range(60):
        fields = list(struct.unpack(f"<{len(valid_call) // 8}q", valid_call))
        fields[rng.choice([1, *range(3, len(fields))])] = rng.choice(
            [-1, 0, 9, 12, *protocol.ArgumentType, protocol.SLOT_COUNT, 1 << 62, -(1 << 63)]
        )
        request = setup_operations + protocol.encode_integers(
            *fields[: rng.choice([len(fields), rng.randint(1, len(fields))])]
        )
        result = subprocess.run(
            ["./checked"],
            input=protocol.LINK_TEST_PATTERN + protocol.encode_integers(len(request)) + request,
            capture_output=True,
            timeout=300,
        )
        assert b"Sanitizer" not in result.stderr
        assert b"runtime error" not in result.stderr
        rejection_count += b"malformed" in result.stderr
    assert 10 < rejection_count < 60


def test_submit_batch_does_not_wait_for_agent(agent, monkeypatch):
    """Non-blocking submission pipelines the batches, and attributes a crash to the oldest batch without a reply."""
    monkeypatch.setenv("GALLIUM_DRIVER", "softpipe")
    with contextlib.closing(RemoteExecutor(ConnectionOptions(remote=str(agent)), SharedProgress())) as executor:
        runner = BatchRunner(GlBackend(executor, ConnectionOptions(allow_software=True)))
        batches = plan_batches(make_selection(profile="quick"))
        with monkeypatch.context() as patch:
            patch.setattr(
                ProcessPipes, "receive_bytes", lambda _: pytest.fail("submit_batch blocked on a reply from the agent")
            )
            pending_batches = [runner.submit_batch(BatchTask(0, batch, np.arange(len(batch)))) for batch in batches]
        assert {status for wait_for_record in pending_batches for status in wait_for_record().cases["raw"]} == {
            Status.PASS,
            Status.SKIP,
        }


def test_shader_compile_error_fails_only_its_job(agent):
    invalid_job = Job(
        ContextConfig(),
        [LoadVertices(ProgramSource("invalid", "invalid", ("position",)), np.zeros(4, "f4")), GET_ERROR],
    )
    with contextlib.closing(RemoteExecutor(ConnectionOptions(remote=str(agent)), SharedProgress())) as executor:
        error_message, replies = executor.execute_jobs([invalid_job, Job(ContextConfig(), [GET_ERROR])])
    assert "shader compilation or linking failed" in error_message
    assert "syntax error" in error_message
    assert replies == [[0]]
