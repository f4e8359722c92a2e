"""The base classes of executors that create GL contexts: context selection, context queries and reset detection."""

import contextlib
import itertools
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from blendcheck.common.errors import NoDriverError
from blendcheck.references.capabilities import ApiFamily
from blendcheck.references.gl import GL, GlError, get_enum_name
from blendcheck.references.state import Factor
from blendcheck.runners.failures import ExecutionError, FailureKind
from blendcheck.runners.progress import SharedProgress
from blendcheck.runners.stream.commands import (
    Command,
    ContextConfig,
    ContextInfo,
    Executor,
    Job,
    JobResults,
    QueryCommand,
    Reply,
    SwitchContext,
    build_call,
    check_out_of_memory,
    list_profile_setup_calls,
)

UNWRITTEN_SENTINEL = 77  # The initial value of a query's output buffer. No query returns this value.
MAX_QUERY_VALUES = 32  # The output buffer is oversized, in case the driver writes too many values.
_MAX_EXTENSIONS = 4096

# A reply, or a function that returns it after the driver has finished. A function that only validates returns None.
PendingReply = Reply | Callable[[], Reply | None]


class JobFailedError(Exception):
    """The driver lacks an entry point, or failed to compile or link a shader."""


class GlContext(ABC):
    """A GL context and its objects."""

    make_current: Callable[[], object]
    release: Callable[[], object]

    @abstractmethod
    def query_strings(self, function: str, argument_lists: Sequence[Sequence[int]]) -> list[str]:
        """Call `function` (glGetString or glGetStringi) once per item of `argument_lists`, and return the strings."""

    @abstractmethod
    def run_command(self, command: Command) -> PendingReply | None: ...

    def check_context_created(self) -> None:  # noqa: B027
        """Raise NoDriverError if the context was created asynchronously and its creation failed."""

    @contextlib.contextmanager
    def enter_job(self, job: Job, debug_suffix: str | None) -> Iterator[None]:
        """Wrap the commands of `job`. `debug_suffix` is the suffix of the KHR_debug functions, or None without them."""
        yield


def _resolve_reply(pending_reply: PendingReply | None) -> Reply | None:
    return pending_reply() if callable(pending_reply) else pending_reply


def _resolve_job_replies(pending_replies: list[PendingReply] | str) -> list[Reply] | str:
    if isinstance(pending_replies, str):
        return pending_replies
    try:
        return [reply for reply in map(_resolve_reply, pending_replies) if reply is not None]
    except JobFailedError as error:
        return str(error)


def _check_reset_status(pending_reply: PendingReply | None) -> None:
    reply = _resolve_reply(pending_reply)
    if reply and (status := reply[0]) != GlError.NO_ERROR:
        # A driver may report GUILTY_CONTEXT_RESET to every context on the GPU, so only a retry identifies the cause.
        kind = FailureKind.EXTERNAL if status == GL.INNOCENT_CONTEXT_RESET else FailureKind.CONTEXT_LOSS
        raise ExecutionError(kind, f"the GPU was reset ({get_enum_name(GL, int(status))})")


def _select_reset_query(
    family: ApiFamily, api_version: tuple[int, int], extensions: frozenset[str]
) -> QueryCommand | None:
    if api_version >= ((3, 2) if family == "es" else (4, 5)) or (family == "gl" and "KHR_robustness" in extensions):
        return QueryCommand("glGetGraphicsResetStatus")
    vendors = (vendor for vendor in ("KHR", "EXT", "ARB") if f"{vendor}_robustness" in extensions)
    return next((QueryCommand(f"glGetGraphicsResetStatus{vendor}") for vendor in vendors), None)


def _get_context_key(job: Job) -> tuple[ContextConfig, int | None]:
    """Consecutive jobs with equal keys share a context. A job that needs a new context has a unique key."""
    return job.context_config, id(job) if job.context_config.needs_new_context else None


class ContextExecutor(Executor):
    def __init__(
        self,
        default_framebuffer_formats: tuple[str, ...],
        progress: SharedProgress,
        *,
        may_have_compatibility_profile: bool,
    ) -> None:
        self._default_framebuffer_formats = default_framebuffer_formats
        self._may_have_compatibility = may_have_compatibility_profile
        self._progress = progress
        self._main_context = self._create_gl_context(ContextConfig())
        self._main_context.check_context_created()
        self._other_context: GlContext | None = None
        self._debug_suffix: str | None = None
        self._reset_query: QueryCommand | None = None

    @abstractmethod
    def _create_gl_context(self, context_config: ContextConfig) -> GlContext:
        """Create a context with `context_config`, and make it current."""

    def _query_extensions(self, api_version: tuple[int, int]) -> frozenset[str]:
        context = self._main_context
        if api_version < (3, 0):
            names = context.query_strings("glGetString", [[GL.EXTENSIONS]])[0].split()
        else:
            count = _resolve_reply(context.run_command(QueryCommand("glGetIntegerv", (GL.NUM_EXTENSIONS,), 1)))
            if not count:
                raise NoDriverError("glGetIntegerv(NUM_EXTENSIONS) failed, so the driver's extensions are unknown")
            indices = range(min(int(count[0]), _MAX_EXTENSIONS))
            names = context.query_strings("glGetStringi", [[GL.EXTENSIONS, index] for index in indices])
        return frozenset(name.removeprefix("GL_") for name in names)

    def query_context_info(self) -> ContextInfo:
        vendor, renderer, version = self._main_context.query_strings(
            "glGetString", [[GL.VENDOR], [GL.RENDERER], [GL.VERSION]]
        )
        if not (version_match := re.match(r"(OpenGL ES )?(\d{1,3})\.(\d{1,3})", version)):
            raise NoDriverError(f"cannot parse the version number in GL_VERSION: {version!r}")
        api_version = int(version_match[2]), int(version_match[3])
        extensions = self._query_extensions(api_version)
        family: ApiFamily = "es" if version_match[1] else "gl"
        if "KHR_debug" in extensions:
            self._debug_suffix = "KHR" if family == "es" else ""
        with contextlib.suppress(JobFailedError):
            if query := _select_reset_query(family, api_version, extensions):
                self._main_context.run_command(query)
                self._reset_query = query
        return ContextInfo(
            vendor,
            renderer,
            version,
            family,
            api_version,
            extensions,
            self._default_framebuffer_formats,
            self._has_compatibility_profile(),
        )

    def _has_compatibility_profile(self) -> bool:
        if not self._may_have_compatibility:
            return False
        try:
            with self._use_context(ContextConfig(needs_compatibility_profile=True)) as context:
                context.check_context_created()
                return True
        except NoDriverError:
            self._main_context.make_current()
            return False

    @contextlib.contextmanager
    def _use_context(self, context_config: ContextConfig) -> Iterator[GlContext]:
        """Yield a current context for `context_config`.

        Only the main context persists, because a context uses about 100 MB on some drivers.
        """
        if context_config == ContextConfig():
            yield self._main_context
            return
        context = self._create_gl_context(context_config)
        yield context
        context.release()
        self._main_context.make_current()

    def _set_state_in_other_context(self, context: GlContext) -> None:
        if context is not self._main_context:
            other_context = self._main_context
        else:
            other_context = self._other_context = self._other_context or self._create_gl_context(ContextConfig())
        other_context.make_current()
        other_context.run_command(build_call("glEnable", GL.BLEND))
        other_context.run_command(build_call("glBlendFunc", Factor.ZERO, Factor.ZERO))
        context.make_current()

    def _run_job(self, context: GlContext, job: Job) -> list[PendingReply] | str:
        self._progress.case_index = job.first_case_index
        replies = []
        with context.enter_job(job, self._debug_suffix):
            try:
                for command in job.commands:
                    if isinstance(command, SwitchContext):
                        self._set_state_in_other_context(context)
                    elif (reply := context.run_command(command)) is not None:
                        replies.append(reply)
            except JobFailedError as error:
                return str(error)
            except ExecutionError:
                # GL_CONTEXT_LOST does not identify the context that caused the reset; the reset status does.
                _check_reset_status(self._query_reset_status(context))
                raise
        return replies

    def _query_reset_status(self, context: GlContext) -> PendingReply | None:
        return context.run_command(self._reset_query) if self._reset_query else None

    def _run_jobs_on_one_context(
        self, jobs: deque[Job], results: list[list[PendingReply] | str]
    ) -> tuple[GlContext, PendingReply | None]:
        """Pop and run `jobs` until one fails, and return their context and its reset status.

        A failed job has not restored the state that it changed, so its context is not reused.
        """
        has_failed = False
        with self._use_context(jobs[0].context_config) as context:
            for call in list_profile_setup_calls(jobs[0].context_config):
                context.run_command(call)
            while jobs and not has_failed:
                results.append(self._run_job(context, jobs.popleft()))
                has_failed = isinstance(results[-1], str)
            reset_status = self._query_reset_status(context)
        if has_failed and context is self._main_context:
            context.release()
            self._main_context = self._create_gl_context(ContextConfig())
        return context, reset_status

    def submit_jobs(self, jobs: Sequence[Job]) -> Callable[[], JobResults]:
        pending_results: list[list[PendingReply] | str] = []
        used_contexts: list[tuple[GlContext, PendingReply | None]] = []
        for _, job_group in itertools.groupby(jobs, _get_context_key):
            remaining_jobs = deque(job_group)
            while remaining_jobs:
                used_contexts.append(self._run_jobs_on_one_context(remaining_jobs, pending_results))
        if self._other_context:
            used_contexts.append((self._other_context, None))
            self._other_context.release()
            self._other_context = None
            self._main_context.make_current()

        def wait_for_results() -> JobResults:
            for context, reset_status in used_contexts:
                context.check_context_created()
                _check_reset_status(reset_status)
            results = list(map(_resolve_job_replies, pending_results))
            check_out_of_memory(jobs, results)
            return results

        return wait_for_results
