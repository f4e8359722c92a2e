"""Renders a job, and the checks of its replies, as a standalone C program or HTML page."""

import sys
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray

from blendcheck.common.renderers import SOFTWARE_RENDERER_NAMES
from blendcheck.references.formats import FORMATS
from blendcheck.references.gl import GL
from blendcheck.references.script import TILE_HEIGHT, TILE_WIDTH, WINDOW_SIZE
from blendcheck.runners.connection_options import ConnectionOptions
from blendcheck.runners.gpu_detection import MAX_DRM_NODES
from blendcheck.runners.native import displays, egl
from blendcheck.runners.stream import webgl
from blendcheck.runners.stream.commands import (
    CallCommand,
    CommandArgument,
    CreateObject,
    DrawTiles,
    Job,
    ObjectName,
    QueryCommand,
    ReadPixels,
    SwitchContext,
    build_call,
    list_profile_setup_calls,
)
from blendcheck.runners.stream.pixels import ChannelLocation
from blendcheck.runners.stream.programs import AssignResult, BuildProgram, LoweredCommand, ProgramLowering
from blendcheck.runners.stream.signatures import PARAMETER_TYPES, ParameterType

_NUMBERS_PER_LINE = 8
_C_TYPES = {
    ParameterType.INT: "int",
    ParameterType.FLOAT: "float",
    ParameterType.DOUBLE: "double",
    ParameterType.SIZE: "intptr_t",
}


class WindowSystem(NamedTuple):
    name: str  # The stem of the template's file name.
    requirement: str
    linker_flags: str
    calling_convention: str = ""  # The calling convention of the GL functions.


_EGL = WindowSystem("egl", "EGL (Debian: libegl-dev)", "-lEGL -ldl")
_NATIVE_WINDOW_SYSTEMS = {
    "win32": WindowSystem("wgl", "Windows", "-lopengl32 -lgdi32 -luser32", "__stdcall "),
    "darwin": WindowSystem("cgl", "macOS", "-framework OpenGL"),
}


def _select_window_system(connection: ConnectionOptions) -> WindowSystem:
    """Return the window system for a C reproducer. On Linux, EGL loads the same drivers as GLX and OSMesa."""
    return _NATIVE_WINDOW_SYSTEMS.get(sys.platform, _EGL) if connection.backend == "native" else _EGL


class ReplyCheck(NamedTuple):
    """Checks that the reply value at `location` is within one of `location.ranges`."""

    label: str
    location: ChannelLocation


def _format_bound(value: float) -> str:
    # 17 significant digits represent a double exactly. Infinity is written as 1e308, which is valid in C and
    # JavaScript.
    return f"{max(min(value, 1e308), -1e308) + 0.0:.17g}"


def _format_array_elements(array: NDArray[Any]) -> str:
    values = array.view(np.uint16) if array.dtype == np.float16 else array
    literals = [f"{value:.9g}" if isinstance(value, float) else str(value) for value in values.ravel().tolist()]
    return ",\n    ".join(
        ", ".join(literals[i : i + _NUMBERS_PER_LINE]) for i in range(0, len(literals), _NUMBERS_PER_LINE)
    )


def format_c_string(text: str) -> str:
    """Return `text` as a C string literal. Quotes, backslashes, "?" and non-printable bytes become octal escapes."""
    escaped_bytes = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(escaped_bytes)}"'.replace("\\012", '\\n"\n        "')


class _SourceWriter(ABC):
    template: str
    declaration_keyword: str  # The keyword that declares an integer or a GL object.

    def __init__(self) -> None:
        self.enums: dict[str, int] = {}
        self.array_definitions: list[str] = []
        self.body: list[str] = []
        self._assigned_names: set[ObjectName] = set()

    @abstractmethod
    def define_array(self, name: str, array: NDArray[Any]) -> str:
        """Return the definition of a constant array `name` with the values of `array`."""

    @abstractmethod
    def format_call(self, command: CallCommand, result_type: str = "void") -> str:
        """Return the call expression for `command`. `result_type` is its C return type."""

    @abstractmethod
    def format_object_creation(self, name: ObjectName) -> str: ...

    @abstractmethod
    def format_query(self, name: str, command: QueryCommand | ReadPixels) -> str:
        """Return statements that execute `command` and store its reply in the array `name`."""

    @abstractmethod
    def format_string(self, text: str) -> str: ...

    def format_argument(self, argument: CommandArgument) -> str:
        if isinstance(argument, IntEnum):
            self.enums[f"GL_{argument.name}"] = argument.value
            return f"GL_{argument.name}"
        if isinstance(argument, np.ndarray):
            self.array_definitions.append(self.define_array(name := f"data{len(self.array_definitions)}", argument))
            return name
        if isinstance(argument, int):
            return f"0x{argument:04X}" if argument > 1024 else str(int(argument))
        return f"{argument:.9g}" if isinstance(argument, float) else str(argument)

    def _format_tile_loop(self, command: DrawTiles) -> str:
        tile_origin = (
            f"i % {command.column_count} * {TILE_WIDTH}",
            f"(i - i % {command.column_count}) / {command.column_count} * {TILE_HEIGHT}",
        )
        viewport = self.format_call(build_call("glViewport", *tile_origin, TILE_WIDTH, TILE_HEIGHT))
        draw = self.format_call(
            build_call("glDrawArrays", command.primitive, command.first_vertex, command.vertex_count)
        )
        return f"for ({self.declaration_keyword} i = 0; i < {command.tile_count}; i++) {{ {viewport}; {draw}; }}"

    def add_command(self, command: LoweredCommand, checks: list[ReplyCheck]) -> None:
        match command:
            case CallCommand():
                self.body.append(f"{self.format_call(command)};")
            case CreateObject(name):
                self.body += ["", self.format_object_creation(name)]
            case AssignResult(name, call):
                declaration = "" if name in self._assigned_names else f"{self.declaration_keyword} "
                self._assigned_names.add(name)
                self.body.append(f"{declaration}{name.label} = {self.format_call(call, 'int')};")
            case BuildProgram(name, _, commands):
                for build_command in commands:
                    self.add_command(build_command, [])
                self.body.append(f"check_link_status({name.label});")
            case SwitchContext():
                self.body.append("set_state_in_other_context();")
            case DrawTiles():
                self.body.append(self._format_tile_loop(command))
            case QueryCommand() | ReadPixels():
                reply = f"reply{len(self.body)}"
                self.body.append(self.format_query(reply, command))
                for label, (position, ranges, shift, mask) in checks:
                    value = f"{reply}[{position}] >> {shift} & {mask}" if mask else f"{reply}[{position}]"
                    if isinstance(command, ReadPixels) and command.dtype == "float16":
                        value = f"decode_half_float({value})"
                    bounds = ranges[:2] if ranges[:2] == ranges[2:] else ranges
                    function = "expect_in_range" if len(bounds) == 2 else "expect_in_either_range"
                    self.body.append(
                        f"{function}({self.format_string(label)}, {value}, {', '.join(map(_format_bound, bounds))});"
                    )


class _CWriter(_SourceWriter):
    template = "reproducer.c.j2"
    declaration_keyword = "int"
    _FLOAT_TYPES = {"float32": "float", "float16": "uint16_t"}  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__()
        self.prototypes: dict[str, tuple[str, str]] = {}

    def _get_c_type(self, dtype: str) -> str:
        return self._FLOAT_TYPES.get(dtype, f"{dtype}_t")

    def format_string(self, text: str) -> str:
        return format_c_string(text)

    def define_array(self, name: str, array: NDArray[Any]) -> str:
        return (
            f"static const {self._get_c_type(array.dtype.name)} {name}[] = {{\n    {_format_array_elements(array)}}};"
        )

    def _expand_argument(self, parameter_type: ParameterType, argument: Any) -> list[tuple[str, str]]:
        """Return the C type and the expression of each C parameter that `argument` expands to."""
        match parameter_type:
            case ParameterType.LIST:
                return [
                    ("int", str(len(argument))),
                    ("const int *", f"(int[]){{{', '.join(map(self.format_argument, argument))}}}"),
                ]
            case ParameterType.DATA:
                return [("const void *", "NULL" if argument is None else self.format_argument(argument))]
            case ParameterType.TEXT:
                return [("const char *", format_c_string(argument))]
            case ParameterType.SOURCE:
                strings = f"(const char *[]){{\n        {format_c_string(argument)}}}"
                return [("int", "1"), ("const char **", strings), ("const int *", "NULL")]
            case ParameterType.OBJECT:
                return [("int", argument.label or "0")]
        return [(_C_TYPES[parameter_type], self.format_argument(argument))]

    def _declare_and_format_call(
        self, function: str, parameters: list[tuple[str, str]], result_type: str = "void"
    ) -> str:
        self.prototypes[function] = result_type, ", ".join(c_type for c_type, _ in parameters) or "void"
        return f"{function}({', '.join(value for _, value in parameters)})"

    def _format_integer_call(
        self, function: str, arguments: tuple[int, ...], output_pointer: str, result_type: str = "void"
    ) -> str:
        parameters = [("int", self.format_argument(argument)) for argument in arguments]
        if output_pointer:
            parameters.append(("void *", output_pointer))
        return self._declare_and_format_call(function, parameters, result_type)

    def format_call(self, command: CallCommand, result_type: str = "void") -> str:
        parameters = []
        for parameter_type, argument in command.iter_typed_arguments():
            parameters += self._expand_argument(parameter_type, argument)
        return self._declare_and_format_call(command.function, parameters, result_type)

    def format_object_creation(self, name: ObjectName) -> str:
        return (
            f"int {name.label}; {self._format_integer_call(f'glGen{name.plural_type_name}', (1,), f'&{name.label}')};"
        )

    def format_query(self, name: str, command: QueryCommand | ReadPixels) -> str:
        c_type = self._get_c_type(command.dtype)
        if isinstance(command, ReadPixels):
            call = self._format_integer_call(
                "glReadPixels", (*command.box, command.pixel_format, command.pixel_type), name
            )
            return f"static {c_type} {name}[{command.size}]; {call};"
        if not command.size:
            call = self._format_integer_call(command.function, command.arguments, "", c_type)
            return f"{c_type} {name}[] = {{{call}}};"
        return f"{c_type} {name}[4] = {{0}}; {self._format_integer_call(command.function, command.arguments, name)};"


class _JsWriter(_SourceWriter):
    template = "reproducer.html.j2"
    declaration_keyword = "let"

    def format_string(self, text: str) -> str:
        return str(jinja2.utils.htmlsafe_json_dumps(text))

    def define_array(self, name: str, array: NDArray[Any]) -> str:
        return f"const {name} = new {webgl.TYPED_ARRAYS[array.dtype.name]}([\n    {_format_array_elements(array)}]);"

    def format_argument(self, argument: CommandArgument) -> str:
        if isinstance(argument, list):
            return f"[{', '.join(map(self.format_argument, argument))}]"
        if argument is None or isinstance(argument, ObjectName):
            return (argument and argument.label) or "null"
        return super().format_argument(argument)

    def format_call(self, command: CallCommand, result_type: str = "void") -> str:
        function = command.function
        method, arguments = webgl.translate_call(command)
        values = list(map(self.format_argument, arguments))
        if function == "getExtension":
            values = [self.format_string(str(argument)) for argument in arguments]
        elif function == "glShaderSource":
            values[-1] = f"\n`{arguments[-1]}`"
        elif ParameterType.TEXT in PARAMETER_TYPES.get(function, ()):
            values[-1] = self.format_string(str(arguments[-1]))
        receiver = 'gl.getExtension("OES_draw_buffers_indexed")' if function.endswith("OES") else "gl"
        return f"{receiver}.{method}({', '.join(values)})"

    def format_object_creation(self, name: ObjectName) -> str:
        return f"const {name.label} = gl.create{name.object_type}();"

    def format_query(self, name: str, command: QueryCommand | ReadPixels) -> str:
        if isinstance(command, QueryCommand):
            return f"const {name} = to_number_array({self.format_call(CallCommand(*webgl.translate_query(command)))});"
        call = self.format_call(
            build_call("glReadPixels", *command.box, command.pixel_format, command.pixel_type, name)
        )
        return f"const {name} = new {webgl.TYPED_ARRAYS[command.dtype]}({command.size}); {call};"


def render_reproducer(
    job: Job,
    checks: list[list[ReplyCheck]],
    connection: ConnectionOptions,
    description_lines: list[str],
    required_extensions: list[str],
) -> str:
    """Return the source of a program that runs `job`.

    `checks` has one list per reply of `job`. The program prints `description_lines` before the verdict.
    `required_extensions` lists the WebGL extensions without which it cannot run.
    """
    api = connection.api
    writer: _SourceWriter = _JsWriter() if connection.is_browser else _CWriter()
    if api == "gl":
        writer.add_command(CallCommand("glClampColor", (GL.CLAMP_READ_COLOR, False)), [])
    for call in list_profile_setup_calls(job.context_config):
        writer.add_command(call, [])
    reply_checks = iter(checks)
    program_lowering = ProgramLowering()
    for command in job.commands:
        for lowered_command in program_lowering.lower_command(command):
            has_reply = isinstance(lowered_command, QueryCommand | ReadPixels)
            writer.add_command(lowered_command, next(reply_checks) if has_reply else [])
    default_format = job.context_config.default_framebuffer_format
    loader = jinja2.PackageLoader("blendcheck.runners.reproducers", "")
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(writer.template).render(
        writer=writer,
        body="\n".join(writer.body),
        api=api,
        window_system=_select_window_system(connection),
        device=connection.device,
        header_lines=[writer.format_string(line) for line in description_lines],
        default_framebuffer_bits=FORMATS[default_format].bits if default_format else None,
        window_size=WINDOW_SIZE,
        needs_compatibility_profile=job.context_config.needs_compatibility_profile,
        required_extensions=required_extensions,
        attributes=webgl.get_context_attributes(default_format),
        extensions=[] if job.context_config.skips_webgl_extensions else list(webgl.EXTENSIONS),
        platforms=displays.EglPlatform,
        max_devices=displays.MAX_DEVICES,
        max_nodes=MAX_DRM_NODES,
        gbm_library_names=displays.GBM_LIBRARIES,
        gles_library_names=egl.GLES_LIBRARY_NAMES,
        software_names=SOFTWARE_RENDERER_NAMES,
    )
